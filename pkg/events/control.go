package events

import (
	"github.com/berth/berth/internal/support/json"
)

// The types of the requests that control jobs, besides cancel and update, and of their facts.
const (
	TypeJobPause   = "berth.job.pause.v1"
	TypeJobResume  = "berth.job.resume.v1"
	TypeJobRequeue = "berth.job.requeue.v1"
	TypeJobSignal  = "berth.job.signal.v1"
	TypeJobRerun   = "berth.job.rerun.v1"

	TypeJobPaused      = "berth.job.paused.v1"
	TypeJobResumed     = "berth.job.resumed.v1"
	TypeJobRequeueing  = "berth.job.requeueing.v1"
	TypeJobSignalled   = "berth.job.signalled.v1"
	TypeRequestApplied = "berth.request.applied.v1"
)

// Selector picks jobs. It takes those in Jobs and those with Name and Tag, or with none of the
// three all. States and Node then narrow that down.
type Selector struct {
	Jobs   []string `json:"jobs,omitempty" jsonschema:"IDs, prefixes or names of jobs and arrays, or members like grid[3-7]"`
	Name   string   `json:"name,omitempty" jsonschema:"every job and array of this name"`
	Tag    string   `json:"tag,omitempty"`
	States []State  `json:"states,omitempty" jsonschema:"any of these"`
	Node   string   `json:"node,omitempty" jsonschema:"those that run there, or that ended there"`
	User   string   `json:"user,omitempty" jsonschema:"this user's, instead of the caller's"`
	Team   string   `json:"team,omitempty" jsonschema:"this team's, instead of the caller's"`
	All    bool     `json:"all,omitempty" jsonschema:"says that a selector with nothing else in it is meant"`
}

// IsZero reports whether the selector says nothing.
func (s Selector) IsZero() bool {
	return len(s.Jobs)+len(s.States) == 0 && s.Name+s.Tag+s.Node+s.User+s.Team == "" && !s.All
}

// Target is the jobs that a request is about. It has one of the two.
type Target struct {
	ID     string   `json:"id,omitempty" jsonschema:"a job or an array, as in select.jobs; the default is the event's subject"`
	Select Selector `json:"select,omitzero" jsonschema:"instead of id"`
}

// JobPause asks that jobs be left in the queue until they are resumed. One that runs goes on.
type JobPause struct{ Target }

// JobResume asks to end a pause.
type JobResume struct{ Target }

// JobRequeue asks to stop running jobs, with their grace, and to queue them again at no cost in retries.
type JobRequeue struct{ Target }

// JobSignal asks to send a signal to every task of running jobs.
type JobSignal struct {
	Target
	Signal Signal `json:"signal" jsonschema:"like USR1"`
}

// JobRerun asks for a new job in place of each one that has ended. Those of an array stay within it.
type JobRerun struct {
	Target
	Failed  bool            `json:"failed,omitempty" jsonschema:"only those that have failed"`
	Changes json.RawMessage `json:"changes,omitempty" jsonschema:"keys of a spec, which replace the job's own"`
}

// JobPaused keeps a job from being placed until it is resumed.
type JobPaused struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	By   string `json:"by"`
}

// JobResumed ends a pause.
type JobResumed struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	By   string `json:"by"`
}

// JobRequeueing stops an attempt so that the job is queued again. It has no effect on one that is already stopping.
type JobRequeueing struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Attempt int    `json:"attempt"`
	By      string `json:"by"`
	Key     string `json:"key" jsonschema:"a digest of the request's idempotency key"`
}

// JobSignalled has a signal sent to each task of an attempt that still runs.
type JobSignalled struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Attempt int    `json:"attempt"`
	Signal  Signal `json:"signal"`
	By      string `json:"by"`
	Key     string `json:"key" jsonschema:"a digest of the request's idempotency key"`
}

// RequestApplied is the verdict on a request with a selector, and on a rerun. Only its caller gets
// it: the log has the facts about the jobs themselves.
type RequestApplied struct {
	Request  string   `json:"request" jsonschema:"the type of the request"`
	Changed  int      `json:"changed" jsonschema:"how many jobs it has changed, counting an array's members"`
	Skipped  int      `json:"skipped" jsonschema:"how many of those selected it does not apply to, or already was true of"`
	Jobs     []string `json:"jobs,omitempty" jsonschema:"of a rerun: the IDs of the new jobs; for members, one ID stands for all that were accepted together"`
	Warnings []string `json:"warnings,omitempty"`
}
