package simulation_test

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// invariant names a promise by how it is broken.
type invariant string

const (
	lostJob       invariant = "an acknowledged job is not in the log"
	acceptedTwice invariant = "a key has two jobs at once"
	spawnedTwice  invariant = "a task was spawned twice"
	unplaced      invariant = "a task was spawned without a placement"
	twoAttempts   invariant = "two attempts of a job ran at once"
	overused      invariant = "a GPU is over-used"
	stoppedAmiss  invariant = "a task was stopped without a cause in the log"
	freedEarly    invariant = "devices were freed under a process"
	wrongExit     invariant = "an exit code is not the task's"
	wrongOutcome  invariant = "an outcome is not what happened"
	retryCharged  invariant = "a fault cost a retry"
	wrongRetries  invariant = "a job did not get its retries"
	tooEarly      invariant = "a job ran before those that it is after"
	repeated      invariant = "a request took effect twice"
	halfEvicted   invariant = "a hold and its evictions do not agree"
	deposedWrote  invariant = "a deposed instance wrote"
	auditFailed   invariant = "the audit has a finding"
	foldsDiffer   invariant = "folds differ"
	stuck         invariant = "there is no progress"
	spinning      invariant = "it does not come to rest"
	unexpected    invariant = "something unexpected happened"
)

// violation ends a run, as a panic.
type violation struct {
	invariant
	detail string
}

func (w *world) fail(broken invariant, format string, args ...any) {
	panic(&violation{broken, fmt.Sprintf("at %s, ", w.elapsed) + fmt.Sprintf(format, args...)})
}

func (w *world) must(err error) {
	if err != nil {
		w.fail(unexpected, "%v", err)
	}
}

// checker holds the facts against what the users were told and what the processes did. It uses no fold.
type checker struct {
	*world
	jobs      map[string]*history
	keys      map[string]*key
	units     map[string]*unit
	processes map[output.TaskID]*process
	// writtenOff is the sequence at which each node was last lost or removed.
	writtenOff map[string]uint64
	removed    map[string]uint64
	over       map[string]bool // reservations
	ends       map[string]time.Time
}

type history struct {
	*events.JobAccepted
	key  string
	unit *unit
	// placements has the newest for each attempt, since a void one is made again.
	placements  map[int]events.Event
	endingUpTo  int // the newest attempt that is stopping or has ended
	last        *events.AttemptEnded
	ownFailures int
	succeeded   bool

	cancelled, forced bool
	// These are the newest attempt that was evicted or requeued, that a hold evicted, and with a job.preempted.
	evictedUpTo, heldUpTo, toldUpTo int
	heldFor                         string           // the job whose hold last evicted it
	signals                         map[int][]string // by attempt
	obeyed                          []string         // the requests to signal or requeue it that have taken effect
}

func (h *history) tasks(attempt int) []events.Task {
	return h.placements[attempt].Data.(*events.JobPlaced).Tasks
}

func (c *checker) see(fact events.Event) {
	c.counts[fact.Type()]++
	for index := range fact.Members().All() {
		member := fact.ForMember(index)
		member.CausationID = fact.CausationID
		c.see(member)
	}
	job := c.jobs[fact.Subject]
	c.seeControl(job, fact)
	switch data := fact.Data.(type) {
	case *events.ReservationGranted:
		c.ends[data.ID] = data.End
	case *events.ReservationExtended:
		c.ends[data.ID] = data.End
	case *events.ReservationClosed:
		c.over[fact.Subject] = c.over[fact.Subject] || data.End.Equal(c.ends[fact.Subject])
	case *events.ReservationReleased:
		c.over[fact.Subject] = true
	case *events.NodeSilent:
		if data.Health == events.Lost {
			c.writtenOff[data.Name] = fact.Sequence
		}
	case *events.NodeRemoved:
		c.writtenOff[data.Name], c.removed[data.Name] = fact.Sequence, fact.Sequence
	case *events.HistoryExpired:
		c.expire(data)
	case *events.JobAccepted:
		job = &history{JobAccepted: data, key: fact.CausationID, unit: c.unitOf(data)}
		job.placements, job.signals = map[int]events.Event{}, map[int][]string{}
		c.jobs[data.ID] = job
		c.checkKey(fact, job)
		job.unit.unfinished++
	case *events.JobPlaced:
		job.placements[data.Attempt] = fact
	case *events.AttemptStopping:
		job.endingUpTo = data.Attempt
	case *events.AttemptEnded:
		job.endingUpTo, job.last = data.Attempt, data
		c.counts["attempts ended as "+string(data.Reason.Code)]++
		c.checkExitCodes(job, data)
		c.checkOutcome(job, data)
	case *events.JobFinished:
		job.succeeded = data.State == events.Succeeded
		job.unit.unfinished, job.unit.ended = job.unit.unfinished-1, fact.Sequence
		if last := job.last; (job.succeeded && last == nil) || (last != nil && !last.Requeued && (last.State != data.State || codeOf(last.ExitCode) != codeOf(data.ExitCode))) {
			c.fail(wrongOutcome, "%s finished as %+v after %+v", job.ID, data, last)
		}
	}
}

func codeOf(exitCode *int) int {
	if exitCode == nil {
		return -1
	}
	return *exitCode
}

// isWrittenOff reports whether berth has given up on a task's node, after which the task may run on unseen.
func (c *checker) isWrittenOff(id output.TaskID) bool {
	job := c.jobs[id.Job]
	return c.writtenOff[job.tasks(id.Attempt)[id.Task].Node] > job.placements[id.Attempt].Sequence
}

func (c *checker) acknowledged(key, id string) {
	if job := c.jobs[id]; job == nil || job.key != key {
		c.fail(lostJob, "%s, of the key %s", id, key)
	}
}

func (c *checker) spawned(p *process) {
	job := c.jobs[p.id.Job]
	if c.processes[p.id] != nil {
		c.fail(spawnedTwice, "%s", p.id)
	}
	if job.placements[p.id.Attempt].Data == nil || job.tasks(p.id.Attempt)[p.id.Task].Node != p.host.beat.node.Name {
		c.fail(unplaced, "%s on %s", p.id, p.host.id)
	}
	if job.last != nil && job.last.Attempt >= p.id.Attempt && !c.isWrittenOff(p.id) {
		c.fail(freedEarly, "%s was spawned after its attempt had ended", p.id)
	}
	for _, first := range job.Spec.After {
		if c.jobs[first] != nil && !c.jobs[first].succeeded { // the audit knows arrays, and the other kinds
			c.fail(tooEarly, "%s, after %s", p.id, first)
		}
	}
	c.counts["processes"]++
	c.processes[p.id], p.placed = p, job.tasks(p.id.Attempt)[p.id.Task]
	c.checkAlone(p)
	milli := map[string]int{}
	for _, a := range c.agents {
		for _, other := range a.processes {
			if other.seen.Phase == attempts.Gone {
				continue
			}
			if other.id.Job == p.id.Job && other.id.Attempt != p.id.Attempt && !c.isWrittenOff(other.id) && !c.isWrittenOff(p.id) {
				c.fail(twoAttempts, "%s and %s", other.id, p.id)
			}
			for _, gpu := range other.placed.GPUs {
				milli[gpu.ID] += gpu.Milli
			}
		}
	}
	for _, gpu := range p.placed.GPUs {
		if milli[gpu.ID]+gpu.Milli > events.WholeGPU {
			c.fail(overused, "%s takes %d thousandths of %s, beside %d", p.id, gpu.Milli, gpu.ID, milli[gpu.ID])
		}
	}
}

func (c *checker) stopped(p *process) {
	if c.jobs[p.id.Job].endingUpTo < p.id.Attempt {
		c.fail(stoppedAmiss, "%s", p.id)
	}
}

func (c *checker) checkExitCodes(job *history, ended *events.AttemptEnded) {
	for i, task := range ended.Tasks {
		id := output.TaskID{Job: job.ID, Attempt: ended.Attempt, Task: i}
		var truth *int
		if p := c.processes[id]; p != nil {
			truth = p.seen.ExitCode
			if p.seen.Phase != attempts.Gone && !c.isWrittenOff(id) {
				c.fail(freedEarly, "%s", id)
			}
		}
		if codeOf(task.ExitCode) != codeOf(truth) && (task.ExitCode != nil || !c.isWrittenOff(id)) {
			c.fail(wrongExit, "%s exited with %d, and the log has %d", id, codeOf(truth), codeOf(task.ExitCode))
		}
	}
}

func (c *checker) checkOutcome(job *history, ended *events.AttemptEnded) {
	ownFailure, ownCode := false, ended.ExitCode == nil
	for i, task := range ended.Tasks {
		p := c.processes[output.TaskID{Job: job.ID, Attempt: ended.Attempt, Task: i}]
		ownFailure = ownFailure || (p != nil && p.ownFailure)
		ownCode = ownCode || (p != nil && codeOf(p.seen.ExitCode) == *ended.ExitCode)
		counts := task.Role == events.Stager || (task.Rank != nil && (*task.Rank == 0 || job.Spec.DoneWhen != events.DoneWhenChief))
		if ended.State == events.Succeeded && counts && (p == nil || p.signalled != "" || codeOf(p.seen.ExitCode) != 0) {
			c.fail(wrongOutcome, "attempt %d of %s succeeded, and its task %d did not", ended.Attempt, job.ID, i)
		}
	}
	if !ownCode {
		c.fail(wrongExit, "no task of attempt %d of %s exited with %d", ended.Attempt, job.ID, *ended.ExitCode)
	}
	switch code := ended.Reason.Code; {
	case ended.State != events.Failed || code == events.CodePreempted || code == events.CodeReservationEnded:
	case code == events.CodeRequeued:
	case code == events.CodeTimeLimit && job.Spec.OnTimeLimit == events.RequeueOnTimeLimit:
		if !ownFailure || (!ended.Requeued && ended.Attempt <= 100) {
			c.fail(wrongRetries, "attempt %d of %s ended with: %s", ended.Attempt, job.ID, ended.Reason.Message)
		}
	case code.IsFault():
		if *job.Spec.Requeue && !ended.Requeued && ended.Attempt <= 10 {
			c.fail(retryCharged, "%s ended with the fault of attempt %d", job.ID, ended.Attempt)
		}
	case !ownFailure:
		c.fail(retryCharged, "attempt %d of %s ended with: %s", ended.Attempt, job.ID, ended.Reason.Message)
	default:
		job.ownFailures++
		if ended.Requeued != (job.ownFailures <= job.Spec.Retries) {
			c.fail(wrongRetries, "%s has failed %d times, with %d retries", job.ID, job.ownFailures, job.Spec.Retries)
		}
	}
}
