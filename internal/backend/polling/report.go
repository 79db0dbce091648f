package polling

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// report says how each task stands. A task has exited once its last line is in, and all are
// gone together, when the job has ended and its output is stored.
func (r *run) report() {
	job := r.job
	if job.Phase < Running {
		r.tellAll(attempts.Observation{Phase: attempts.Ready, Doing: "waiting on " + r.Backend + " as " + job.ID + prefixed(": ", job.Detail)})
		return
	}
	r.openTranscripts()
	ends, whole, started := make([]*ending, len(r.transcripts)), true, !job.StartedAt.IsZero() || job.Failure == ""
	for i, t := range r.transcripts {
		var printed, done bool
		ends[i], printed, done = t.look(job.Phase == Ended, r.Lag)
		whole, started = whole && done, started || printed
	}
	if !whole && job.Phase == Ended && (started || !job.Failure.IsShortage()) {
		backend.Notify(r.toRead)
	} else if job.Phase == Ended {
		r.gone = true
	}
	r.excuse(ends)
	culprit := slices.ContainsFunc(ends, func(end *ending) bool { return end != nil && end.how != "stopped" && end.code != 0 })
	silent := !culprit && r.failedSilently(ends)
	for i, end := range ends {
		seen := attempts.Observation{Phase: attempts.Running, Started: true}
		switch {
		case r.gone:
			seen = r.resultOf(i, end, culprit || (silent && end != nil))
			seen.Phase, seen.Started = attempts.Gone, started
			if started && seen.Failure.IsShortage() {
				seen.Failure = events.CodeEvicted // it has run, so that requeue has a say
			}
			if started {
				seen.Written = r.transcripts[i].written()
			}
		case end != nil && end.how != "stopped": // who stopped it shows only in how the job ends
			seen = r.resultOf(i, end, culprit)
			seen.Phase, seen.Started = attempts.Exited, true
		case !started:
			continue
		}
		r.tell(i, seen)
	}
	if r.gone {
		r.dismiss()
	}
}

// excuse counts a task as stopped if it may have failed only because the cloud took a peer's machine away.
func (r *run) excuse(ends []*ending) {
	var firstStop time.Time
	for _, end := range ends {
		if end != nil && end.how == "stopped" {
			firstStop = state.Earliest(firstStop, end.at)
		}
	}
	taken := r.job.Failure == events.CodeEvicted || r.job.Failure.IsShortage()
	for i, end := range ends {
		if len(ends) == 1 || end == nil || end.how != "exited" || end.code == 0 {
			continue
		}
		// A Spot machine may go without a word, and the cloud says so only a while later.
		undecided := r.attempt.Spec.Preemptible && r.job.Phase != Ended && time.Since(end.at) < 4*r.Lag
		if taken || undecided || (!firstStop.IsZero() && firstStop.Before(end.at)) {
			ends[i] = &ending{how: "stopped", code: end.code, at: end.at}
		}
	}
}

// failedSilently reports whether the job has failed for a task that left no last line, as when its container is killed.
func (r *run) failedSilently(ends []*ending) bool {
	const terminated = 128 + 15
	if r.job.ExitCode == nil || *r.job.ExitCode == terminated || (r.job.Failure != events.CodeTaskFailed && r.job.Failure != events.CodeOutOfMemory) {
		return false
	}
	for i, end := range ends {
		if end == nil && r.attempt.Tasks[i].Role != events.Reducer {
			return true
		}
	}
	return false
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (r *run) openTranscripts() {
	for task := len(r.transcripts); task < len(r.told); task++ {
		r.transcripts = append(r.transcripts, &Transcript{
			JobID: r.job.ID, Created: r.job.Created, Attempt: r.attempt, Task: task, Context: r.wanted, output: r.Output, news: func() { backend.Notify(r.toReview) },
		})
		backend.Notify(r.toRead)
	}
}

// resultOf goes by a task's last line, and else by the cloud's word on the job. With a culprit,
// some task has failed by itself, and the cloud has stopped the others for that.
func (r *run) resultOf(task int, end *ending, culprit bool) attempts.Observation {
	job, limit := r.job, time.Duration(r.attempt.Spec.Time)
	seen := attempts.Observation{ExitCode: job.ExitCode, ExitedAt: job.EndedAt, Failure: job.Failure, Detail: job.Detail}
	if end != nil {
		seen.ExitCode = &end.code
		if end.how == "exited" {
			return attempts.Observation{ExitCode: &end.code, ExitedAt: end.at}
		} else if end.how == "timeout" {
			return attempts.Observation{ExitCode: &end.code, ExitedAt: end.at, Failure: events.CodeTimeLimit}
		}
	}
	switch stopped := job.Failure == events.CodeCancelled || end != nil; {
	case r.stoppedFor == events.CodeEvicted && stopped && !culprit:
		seen.Failure, seen.Detail = events.CodeEvicted, r.Backend+" stopped one of its tasks, as for maintenance"
	case r.stoppedFor != "" && stopped && !culprit:
		seen.Failure, seen.Detail = r.stoppedFor, "berth stopped it"
	case culprit:
		// By the cloud's clock it might seem to have failed first.
		seen.Failure, seen.Detail, seen.ExitedAt = events.CodeCancelled, "another task had failed", time.Now().Add(time.Hour)
	case job.Failure == "" && end != nil && r.attempt.Tasks[task].Role != events.Reducer:
		seen.Failure, seen.Detail = events.CodeTaskFailed, r.Backend+" ended the job before this task had finished"+prefixed(": ", job.Detail)
	case job.Failure == "":
		seen.ExitCode = new(0)
	case job.Failure == events.CodeCancelled && limit > 0 && !job.StartedAt.IsZero() && job.EndedAt.Sub(job.StartedAt) > limit:
		seen.Failure = events.CodeTimeLimit // an earlier launcher has stopped it
	case job.Failure == events.CodeTaskFailed && end != nil:
		seen.Failure, seen.Detail = events.CodeEvicted, r.Backend+" stopped it"+prefixed(": ", job.Detail)
	case job.Failure == events.CodeCancelled:
		seen.Failure, seen.Detail = events.CodeStoppedOutside, "it was stopped on "+r.Backend+", and not by berth"+prefixed(": ", job.Detail)
	case job.Failure == events.CodeTaskFailed && end == nil && job.ExitCode != nil && *job.ExitCode != 0:
		seen.Failure = ""
	}
	return seen
}
