// Package attempts is the launcher's decision core. From what the log says of an attempt and what a backend
// sees of its tasks, it decides what each task should do and how the attempt ends. It does no I/O.
//
// Start with Step in step.go, which decides for one attempt. goals.go has the words that it shares with
// the backends. outcome.go says how an attempt ends, and retry.go whether the job gets another. The Tracker
// in tracker.go calls Step for the attempts that have news.
package attempts
