package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/pkg/events"
)

// filled names the jobs of a backlog by their turns, of which there are at most Singles.
type filled struct {
	// small is a job that holds one GPU. Waiting goes from the back of the queue to its front.
	small, waiting func(turn int) string
	turns          int
}

// fillBacklog fills the fleet with real processes, and queues many jobs behind them. Most nodes get one process.
// A few get one on each GPU.
func (s *runner) fillBacklog(ctx context.Context) (queue filled, _ error) {
	sleeper, err := s.stack.sleeper()
	if err != nil {
		return queue, err
	}
	splitNodes := min(s.Nodes, (s.Singles+gpusPerNode-1)/gpusPerNode)
	firstSmall := s.load.sent + s.Nodes - splitNodes
	small := withGPUs(sleeper, 1)
	for _, fill := range [][]events.JobSpec{
		slices.Repeat([]events.JobSpec{withGPUs(sleeper, gpusPerNode)}, s.Nodes-splitNodes),
		slices.Repeat([]events.JobSpec{small}, splitNodes*gpusPerNode),
	} {
		if _, err := s.load.send(ctx, fill, placed); err != nil {
			return queue, err
		}
	}
	if err := s.awaitRunning(ctx); err != nil {
		return queue, err
	}
	last := s.load.sent + s.Jobs - 1
	return filled{
		small:   func(turn int) string { return s.load.nameOf(firstSmall + turn) },
		waiting: func(turn int) string { return s.load.nameOf(last - turn*s.Jobs/s.Singles) },
		turns:   min(s.Singles, splitNodes*gpusPerNode, s.Jobs),
	}, s.measureBurst(ctx, s.workload(small), accepted)
}

// backlog frees the GPUs of the small jobs in turn.
func (s *runner) backlog(ctx context.Context) error {
	queue, err := s.fillBacklog(ctx)
	if err != nil {
		return err
	}
	var reuse, why []time.Duration
	for i := range queue.turns {
		s.Progress("freeing GPU %d", i+1)
		began := time.Now()
		if _, err := s.berth.Why(ctx, queue.waiting(i)); err != nil {
			return err
		}
		why = append(why, time.Since(began))
		took, err := s.timeToReuse(ctx, queue.small(i))
		if err != nil {
			return err
		}
		reuse = append(reuse, took)
	}
	s.addTimes("reuse", reuse)
	s.addTimes("why", why)
	return nil
}

func (s *runner) awaitRunning(ctx context.Context) error {
	for {
		jobs, err := s.berth.Jobs(ctx, events.JobsQuery{})
		starting := slices.DeleteFunc(jobs, func(job events.Job) bool { return job.State == events.Running })
		if err != nil || len(starting) == 0 {
			return err
		}
		s.Progress("filling the fleet: %d jobs have yet to start", len(starting))
		if err := pause(ctx, time.Second); err != nil {
			return err
		}
	}
}

// timeToReuse cancels a job. It counts from when the launcher knows that its process is gone,
// to when the next placement is on disk and here.
func (s *runner) timeToReuse(ctx context.Context, job string) (time.Duration, error) {
	stop, err := s.load.listen()
	if err != nil {
		return 0, err
	}
	defer stop()
	err = s.load.conn.Flush()
	if err == nil {
		_, err = s.berth.Cancel(ctx, job)
	}
	var freed time.Time
	stalled := time.After(stallAfter)
	for err == nil {
		var fact events.Event
		select {
		case message := <-s.load.heard:
			err = fact.UnmarshalJSON(message.Data)
		case <-stalled:
			err = errors.New("a freed GPU has not been reused")
		case <-ctx.Done():
			err = ctx.Err()
		}
		if fact.Type() == events.TypeAttemptEnded {
			freed = fact.Time
		} else if fact.Type() == events.TypeJobPlaced && !freed.IsZero() {
			return time.Since(freed), nil
		}
	}
	return 0, err
}

// sleeper returns a job that runs until the stack is closed or this process is gone, since tasks outlive their stack.
func (s *localStack) sleeper() (job events.JobSpec, err error) {
	path := filepath.Join(s.folder, "running")
	err = syscall.Mkfifo(path, 0o600)
	if err == nil {
		s.running, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	return command("cat", path), err
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
