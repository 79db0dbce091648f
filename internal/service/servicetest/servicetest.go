// Package servicetest runs services on a real log, and lets a test write for the others.
package servicetest

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

// Process is what one process of a stack has: a connection and a fold of its own.
type Process struct {
	service.Env
	t testing.TB
}

// New connects a process to a server.
func New(t testing.TB, server *natstest.Server) *Process {
	t.Helper()
	conn := server.Connect()
	return &Process{t: t, Env: service.Env{
		Conn: conn, Log: natstest.Open(t, conn), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Tracer: telemetry.IDsOnly{}, Monitor: telemetry.NewMonitor(nil), Ready: func() {},
	}}
}

// Run runs a service until stop is called or the test ends. It returns once the service is ready.
func (p *Process) Run(run func(context.Context, service.Env) error) (stop func()) {
	p.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	env := p.Env
	ready := make(chan struct{})
	ended := make(chan error, 1)
	env.Ready = sync.OnceFunc(func() { close(ready) })
	go func() { ended <- run(ctx, env) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := natstest.Receive(p.t, ended); err != nil {
			p.t.Errorf("the service failed: %v", err)
		}
	})
	p.t.Cleanup(stop)
	natstest.Receive(p.t, ready)
	return stop
}

// Write commits facts as a service of this name would.
func (p *Process) Write(name string, facts ...events.Event) {
	p.t.Helper()
	ctx, cancel := context.WithCancel(natstest.Context(p.t))
	defer cancel()
	written := context.DeadlineExceeded
	natstest.Must(p.t, p.Lead(ctx, name, func(ctx context.Context, term *service.Term) error {
		defer cancel()
		written = term.Commit(ctx, facts)
		return written
	}))
	natstest.Must(p.t, written)
}

// Await returns once a condition on the state holds. What completes "gave up waiting for".
func (p *Process) Await(what string, holds func(*state.State) bool) {
	p.t.Helper()
	if err := p.Log.Wait(natstest.Context(p.t), holds); err != nil {
		p.t.Fatalf("gave up waiting for %s: %v", what, err)
	}
}

// Facts returns the whole log, or with an ID the facts about that job.
func (p *Process) Facts(job string) (facts []events.Event) {
	p.t.Helper()
	ctx := natstest.Context(p.t)
	natstest.Must(p.t, p.Log.CatchUp(ctx))
	var head uint64
	p.Log.Read(func(st *state.State) { head = st.Sequence })
	for after := uint64(0); after < head; {
		page, next, err := p.Log.History(ctx, after, head)
		natstest.Must(p.t, err)
		for _, fact := range page {
			if job == "" || (fact.Noun() == events.NounJob && fact.Subject == job) {
				facts = append(facts, fact)
			}
		}
		after = next
	}
	return facts
}
