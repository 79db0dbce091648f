package bench

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/pkg/events"
)

// array times the command line on an array whose members wait, since each takes a whole node. A plain
// subscriber listens throughout, so that the memory includes what sending it every member's facts costs.
func (s *runner) array(ctx context.Context) error {
	job, err := s.stack.sleeper()
	if err != nil {
		return err
	}
	var facts, finished atomic.Int64
	subscription, err := s.load.conn.Subscribe(s.load.jobFacts(), func(message *nats.Msg) {
		facts.Add(1)
		if bytes.Contains(message.Data, []byte(events.TypeJobFinished)) {
			finished.Add(1)
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()

	s.add("members", float64(s.Jobs))
	began := time.Now()
	submit := []string{
		"submit", "--name", "sweep", "--array", fmt.Sprintf("1-%d", s.Jobs),
		"--gpu", fmt.Sprint(gpusPerNode), "--workdir", "/", "--",
	}
	ids, err := s.timeCommand(ctx, "submit", append(submit, job.Command.Args...)...)
	printed := bytes.Count(ids, []byte("\n"))
	if err == nil && printed != s.Jobs {
		err = fmt.Errorf("submit has printed %d IDs, not %d", printed, s.Jobs)
	}
	if err != nil {
		return err
	}
	for _, args := range [][]string{{"jobs"}, {"status", "sweep"}, {"cancel", "sweep"}} {
		if _, err := s.timeCommand(ctx, args[0], args...); err != nil {
			return err
		}
	}
	var heard int64
	since := time.Now()
	for finished.Load() < int64(s.Jobs) {
		if facts.Load() > heard {
			heard = facts.Load()
			since = time.Now()
		} else if time.Since(since) > stallAfter {
			return fmt.Errorf("a subscriber has heard %d facts, and no more for %s", heard, stallAfter)
		}
		s.Progress("a subscriber has heard %d facts", heard)
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	s.add("all_facts_heard_seconds", time.Since(began).Seconds())
	return nil
}

// timeCommand runs the stack's own binary as a user would, and returns what it prints.
func (s *runner) timeCommand(ctx context.Context, figure string, args ...string) ([]byte, error) {
	s.Progress("berth %s", args[0])
	command := exec.CommandContext(ctx, s.stack.Executable, args...)
	var complaints strings.Builder
	command.Env = s.stack.environment()
	command.Stderr = &complaints
	began := time.Now()
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("berth %s: %w: %s", args[0], err, complaints.String())
	}
	s.add(figure+"_seconds", time.Since(began).Seconds())
	return output, nil
}
