package bench

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// placeMembers times an array from its request until a subscriber has heard of each member's placement.
func (s *runner) placeMembers(ctx context.Context) error {
	stop, err := s.load.listen()
	if err != nil {
		return err
	}
	defer stop()
	job := withGPUs(command("true"), 1)
	job.Array = &events.ArrayMember{Range: fmt.Sprintf("0-%d", s.Jobs-1)}
	used, began := s.meter(), time.Now()
	if err := s.load.submit(job); err != nil {
		return err
	}
	for placed := 0; placed < s.Jobs; {
		select {
		case message := <-s.load.heard:
			if mentions(message, events.TypeJobPlaced) {
				placed++
			} else if mentions(message, events.TypeJobRejected) || mentions(message, events.TypeJobWaiting) {
				return fmt.Errorf("not all of %d members fit: %s", s.Jobs, message.Data)
			}
		case <-time.After(stallAfter):
			return fmt.Errorf("%d members have been placed, and no more for %s", placed, stallAfter)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.add("jobs", float64(s.Jobs))
	s.add("jobs_per_second", float64(s.Jobs)/time.Since(began).Seconds())
	if cpu, known := used(); known {
		s.add("cpu_ms_per_job", cpu.Seconds()*1000/float64(s.Jobs))
	}
	return nil
}

// besideXargs runs no-op jobs through the command line, in turns with xargs starting as many at once.
func (s *runner) besideXargs(ctx context.Context) error {
	const rounds = 3
	var own, peer []time.Duration
	for round := range rounds {
		s.Progress("round %d of %d", round+1, rounds)
		name, berth := fmt.Sprint("round-", round), s.stack.Executable
		took, err := timeInTurn(
			s.stack.client(ctx, berth, "submit", "--name", name, "--array", fmt.Sprint("0-", s.Jobs-1), "--", "true"),
			s.stack.client(ctx, berth, "wait", name))
		if err != nil {
			return err
		}
		own = append(own, took)
		xargs := s.stack.client(ctx, "xargs", "-n", "1", "-P", strconv.Itoa(s.Nodes*slotsPerHost), "true")
		xargs.Stdin = strings.NewReader(strings.Repeat("x\n", s.Jobs))
		if took, err = timeInTurn(xargs); err != nil {
			return err
		}
		peer = append(peer, took)
	}
	s.add("seconds", median(own))
	s.add("jobs_per_second", float64(s.Jobs)/median(own))
	s.add("xargs_per_second", float64(s.Jobs)/median(peer))
	s.add("percent_of_xargs", 100*median(peer)/median(own))
	return nil
}

func timeInTurn(commands ...*exec.Cmd) (time.Duration, error) {
	began := time.Now()
	for _, command := range commands {
		var complaints bytes.Buffer
		command.Stderr = &complaints
		if err := command.Run(); err != nil {
			return 0, fmt.Errorf("%s: %w: %.1000s", command, err, &complaints)
		}
	}
	return time.Since(began), nil
}
