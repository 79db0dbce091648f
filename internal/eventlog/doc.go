// Package eventlog is the log: one ordered stream of facts, which is berth's only store of state.
//
// Read log.go first. A Log follows the stream (follow.go), whose messages have any number of facts (messages.go), and
// folds it into a state.State, which all the services of a process share. Slow readers get a second one (view.go).
//
// Every write is fenced: it names the sequence that its writer takes for the newest on a subject, and the server
// refuses it if there is a newer one. A service writes through a Writer (writer.go), whose fence is the service's
// newest takeover (takeover.go). Code that has no active instance writes through a ConditionalWriter
// (conditional.go), whose fence is its own newest fact.
//
// The log stays small through snapshots (snapshots.go) and trimming (compact.go). Package backup copies and
// restores it through export.go. Tails read it through history.go, and search it through index.go.
// The publisher reads it through cursor.go, and keeps its place through published.go.
package eventlog
