package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// stallPause is short, so that no stall can fall between two jobs.
const stallPause = 20 * time.Millisecond

// stall places jobs that need no GPU for half as long again as Rest. Meanwhile a backlog waits, why is asked without
// a pause, and at least one snapshot is taken.
func (s *runner) stall(ctx context.Context) error {
	queue, err := s.fillBacklog(ctx)
	if err != nil {
		return err
	}
	// A snapshot is due after a fifth of these facts, and each job writes five.
	leastJobs := 22 * s.Singles
	settings := fmt.Appendf(nil, "storage: {facts: %d}\n", max(1000, 500*s.Singles))
	if err := os.WriteFile(filepath.Join(s.stack.home, "config.yaml"), settings, 0o600); err != nil {
		return err
	}
	if _, err := s.stack.restart(ctx, syscall.SIGTERM, ""); err != nil {
		return err
	}
	s.pids = s.stack.pids()
	s.Progress("letting the stack settle after a restart")
	if err := pause(ctx, s.Rest); err != nil {
		return err
	}
	if err := s.load.reconnect(); err != nil {
		return err
	}

	asking, stop := context.WithCancel(ctx)
	defer stop()
	var asker errgroup.Group
	var why, placements []time.Duration
	asker.Go(func() error {
		for i := 0; ; i++ {
			began := time.Now()
			if _, err := s.berth.Why(ctx, queue.waiting(i%s.Singles)); err != nil || asking.Err() != nil {
				return err
			}
			why = append(why, time.Since(began))
		}
	})
	for began := time.Now(); err == nil && (time.Since(began) < s.Rest*3/2 || len(placements) < leastJobs); {
		s.Progress("placing job %d", len(placements)+1)
		var took time.Duration
		if took, err = s.load.one(ctx, command("true"), placed); err == nil {
			placements = append(placements, took)
			err = pause(ctx, stallPause)
		}
	}
	stop()
	if cause := asker.Wait(); err == nil {
		err = cause
	}
	s.addTimes("meanwhile_placed", placements)
	s.addTimes("why", why)
	return err
}
