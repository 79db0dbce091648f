package supervisor

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/agent/signals"
)

// warner is the part of a supervision that sends the task's Warning.
type warner struct {
	warning *Warning // nil if there is none
	// warnAt is when to look for processes that handle it, and handlers brings them. At most one is set.
	warnAt     <-chan time.Time
	handlers   <-chan []signals.Process
	warnDelays backoff.BackOff  // between two looks
	termAt     <-chan time.Time // set while SIGTERM waits for the task to act on its warning
}

// scheduleWarning sets the warning for a time limit, unless the task has had it.
func (s *supervision) scheduleWarning(began time.Time, limit time.Duration) {
	if s.warning == nil || s.killAt != nil {
		return
	}
	after := limit - s.warning.Before
	if after <= 0 {
		after = limit / 2 // warned at its start, a task would save and exit without having done any work
	}
	wait := time.Until(began.Add(after))
	if limit == 0 || wait > 0 {
		s.record.Warned = false
	}
	s.warnAt, s.handlers = nil, nil
	if limit > 0 && !s.record.Warned {
		s.warnAt = time.After(wait)
	}
}

// warnAndStop begins the grace period with the warning, and leaves SIGTERM for later.
func (s *supervision) warnAndStop() {
	if s.warning == nil || s.killAt != nil || s.frozen {
		s.stop(&s.record.Stopped)
		return
	}
	s.record.Stopped = true
	s.save()
	s.killAt, s.termAt = time.After(s.grace), time.After(s.warning.BeforeStop)
	if s.warning.Container != nil {
		_ = unix.Kill(s.record.Group, docker.BeginGrace)
	}
	// One that has been warned of its limit may be saving its work already.
	if !s.record.Warned {
		s.findHandlers()
	}
}

// findHandlers does not wait for the answer, since Docker may be slow or away.
func (s *supervision) findHandlers() {
	found := make(chan []signals.Process, 1)
	s.warnAt, s.handlers = nil, found
	table := s.record.table(s.warning.Container)
	signal := s.warning.Signal
	go func() {
		all, _ := table.List(context.Background()) // as if there were no handler yet
		found <- signals.Handlers(all, signal)
	}()
}

// warn sends the warning. Without a handler it would kill the task, so that of the limit waits for one.
func (s *supervision) warn(handlers []signals.Process) {
	s.handlers = nil
	switch {
	case s.terminated:
	case len(handlers) > 0:
		s.record.Warned = !s.record.Stopped
		table := s.record.table(s.warning.Container)
		signal := s.warning.Signal
		go func() {
			if err := table.Send(context.Background(), signal, handlers); err != nil {
				logTrouble(err)
			}
		}()
	case s.record.Stopped:
		s.terminate(s.grace)
	default:
		if s.warnDelays == nil {
			s.warnDelays = retryDelays(scanDelay)
		}
		s.warnAt = time.After(s.warnDelays.NextBackOff())
	}
}
