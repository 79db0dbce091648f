package stack

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
)

// group runs the parts of a process side by side, and knows when they have all become ready.
// The failure of one stops them all.
type group struct {
	running *errgroup.Group
	ctx     context.Context
	awaited []chan struct{}
}

func newGroup(ctx context.Context) *group {
	g := &group{}
	g.running, g.ctx = errgroup.WithContext(ctx)
	return g
}

// start runs a part for whose call of ready the process waits.
func (g *group) start(name string, run func(ctx context.Context, ready func()) error) {
	isReady := make(chan struct{})
	g.awaited = append(g.awaited, isReady)
	ready := sync.OnceFunc(func() { close(isReady) })
	g.startInBackground(name, func(ctx context.Context) error { return run(ctx, ready) })
}

// startInBackground runs a part without which the process is ready.
func (g *group) startInBackground(name string, run func(context.Context) error) {
	g.running.Go(func() error {
		if err := run(g.ctx); err != nil && g.ctx.Err() == nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// wait calls ready once the parts are, and returns when they have all stopped.
func (g *group) wait(ready func()) error {
	g.running.Go(func() error {
		for _, isReady := range g.awaited {
			select {
			case <-isReady:
			case <-g.ctx.Done():
				return nil
			}
		}
		ready()
		return nil
	})
	return g.running.Wait()
}
