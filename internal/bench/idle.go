package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

// joining is how many agents ask for their account at once.
const joining = 100

// idle first lets the stack finish with what has come before.
func (s *runner) idle(ctx context.Context) error {
	s.Progress("watching the stack at rest for %s", s.Rest)
	if err := pause(ctx, s.Rest/4); err != nil {
		return err
	}
	used := s.meter()
	if err := pause(ctx, s.Rest); err != nil {
		return err
	}
	cpu, known := used()
	if !known {
		return errors.New("the stack's processor time is not known; " +
			"that needs berth up on this machine, and Linux")
	}
	s.add("cpu_percent_of_a_core", 100*cpu.Seconds()/s.Rest.Seconds())
	return nil
}

// agents runs real agents in this process. Each has a folder, an account, a connection and one simulated node.
func (s *runner) agents(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	environment := map[string]string{"BERTH_HOME": s.stack.home}
	process := stack.Process{
		Home:   s.stack.home,
		Getenv: func(name string) string { return environment[name] },
		Logger: slog.New(slog.DiscardHandler),
	}
	joined := make(chan struct{}, s.Nodes)
	noteJoined := func() { joined <- struct{}{} }
	group.Go(func() error {
		defer stop()
		began := time.Now()
		for started, ready := 0, 0; ready < s.Nodes; ready++ {
			for ; started < min(s.Nodes, ready+joining); started++ {
				name := "node-" + strconv.Itoa(started+1)
				offer := stack.Offer{Name: name, Fleet: []events.Node{new(gpuNodes(1)).Node(name)}}
				group.Go(func() error { return stack.RunAgent(ctx, process, offer, "", noteJoined) })
			}
			select {
			case <-joined:
				s.Progress("%d of %d agents have joined", ready+1, s.Nodes)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		s.add("joining_seconds", time.Since(began).Seconds())
		if err := s.idle(ctx); err != nil {
			return err
		}
		return s.countReady(ctx)
	})
	return group.Wait()
}

func (s *runner) countReady(ctx context.Context) error {
	nodes, err := s.berth.Nodes(ctx)
	ready := 0
	for _, node := range nodes {
		if node.State == events.Ready {
			ready++
		}
	}
	s.add("nodes_ready", float64(ready))
	if err == nil && ready != s.Nodes {
		err = fmt.Errorf("only %d of %d nodes are ready", ready, s.Nodes)
	}
	return err
}
