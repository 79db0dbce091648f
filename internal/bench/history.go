package bench

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

const (
	// historyParts is how many times memory is measured.
	historyParts = 5
	// The restarts are jobsPerRestart apart, which spreads them over the time between two snapshots.
	restarts       = 5
	jobsPerRestart = 2000
)

// filler puts the facts of finished jobs in the log, numbered from one up to another. It returns the last job's name.
type filler func(from, to int) (lastJob string, err error)

// history fills the log while one berth up folds, expires, takes snapshots and trims. It then times the start of
// the stack, after a kill and after a stop.
func (s *runner) history(ctx context.Context) error {
	fill, err := s.newFiller(ctx)
	if err != nil {
		return err
	}
	if err := s.restartToFill(ctx); err != nil {
		return err
	}
	var lastJob string
	for part := range historyParts {
		to := (part + 1) * s.Jobs / historyParts
		lastJob, err = fill(part*s.Jobs/historyParts, to)
		if err != nil {
			return err
		}
		if used, known := usageOf(s.stack.pids()); known {
			s.add(fmt.Sprintf("peak_memory_mib_after_%d_jobs", to), mebibytes(used.peak))
		}
	}

	took := map[syscall.Signal][]time.Duration{}
	step := min(jobsPerRestart, s.Jobs)
	for done := s.Jobs; ; done += step {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			ready, err := s.stack.restart(ctx, signal, "")
			if err != nil {
				return err
			}
			took[signal] = append(took[signal], ready)
			if _, err := s.berth.Job(ctx, lastJob); err != nil {
				return err
			}
		}
		if len(took[syscall.SIGKILL]) == min(restarts, s.Singles) {
			break
		}
		if err := s.restartToFill(ctx); err != nil {
			return err
		}
		lastJob, err = fill(done, done+step)
		if err != nil {
			return err
		}
	}
	s.pids = s.stack.pids()
	s.addTimes("ready_after_a_stop", took[syscall.SIGTERM])
	s.addTimes("ready_after_a_kill", took[syscall.SIGKILL])
	return nil
}

func (s *runner) restartToFill(ctx context.Context) error {
	if _, err := s.stack.restart(ctx, syscall.SIGTERM, fillWithout); err != nil {
		return err
	}
	return s.load.reconnect()
}
