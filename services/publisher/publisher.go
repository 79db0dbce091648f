// Package publisher sends plain subscribers each fact on its own subject, in the order of the log. Every process with
// a deciding service stands by for this, so facts go out for as long as any is left. Read publisher.go first.
package publisher

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// markAfter is how long a fact that has been sent goes unnoted, and so is sent again after a crash.
	markAfter = 100 * time.Millisecond
	// staleAfter is the delay which suggests that this process has been paused, and may have a successor.
	staleAfter = 2 * time.Second
)

// Run publishes until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	return env.Lead(ctx, "publisher", func(ctx context.Context, term *service.Term) error {
		if err := migrate(ctx, env, term); err != nil {
			return err
		}
		p := &publisher{Env: env, term: term, reconnects: env.Conn.Stats().Reconnects}
		p.members = newMembers(p.send)
		return p.serve(ctx)
	})
}

// migrate waits while the server publishes the facts itself, as the processes of the first release need it to.
func migrate(ctx context.Context, env service.Env, term *service.Term) error {
	if env.Log.TakesRecords() {
		return nil
	}
	env.Ready()
	var facts []events.Event
	err := env.Log.Wait(ctx, func(st *state.State) (isDue bool) {
		facts, isDue = st.FinishUpgrade()
		return isDue
	})
	if err == nil {
		err = term.Commit(ctx, facts)
	}
	if err == nil {
		err = env.Log.AllowRecords(ctx)
	}
	return err
}

type publisher struct {
	service.Env
	term    *service.Term
	members *members
	cursor  *eventlog.Cursor

	marked     uint64
	markAt     time.Time
	reconnects uint64 // of the connection, before anything that may have been lost was sent
	checkedAt  time.Time
}

func (p *publisher) serve(ctx context.Context) (err error) {
	if p.marked, err = p.Log.Published(ctx); err != nil {
		return err
	}
	if err := p.Log.WaitFor(ctx, p.marked); err != nil {
		return err
	}
	p.cursor = p.Log.CursorAfter(p.marked)
	defer p.cursor.Close()
	p.Log.Read(func(st *state.State) {
		for _, facts := range st.Unpublished() {
			for i := 0; i < len(facts) && facts[i].Sequence <= p.marked; i++ {
				p.members.queue(&facts[i])
			}
		}
	})
	defer p.markAtEnd(ctx)
	for {
		wake, err := p.step(ctx)
		if err != nil {
			return err
		}
		p.Ready()
		select {
		case <-p.cursor.Wake():
		case <-service.At(wake):
		case <-ctx.Done():
			return nil
		}
		if !wake.IsZero() {
			if err := p.checkTerm(ctx, wake); err != nil {
				return err
			}
		}
	}
}

func (p *publisher) step(ctx context.Context) (wake time.Time, err error) {
	if p.cursor.Sequence() == p.marked && len(p.members.byArray) == 0 { // nothing can have been lost
		p.reconnects = p.Conn.Stats().Reconnects
	}
	if err := p.cursor.Read(ctx, func(fact eventlog.Fact) error { return p.publish(ctx, &fact) }); err != nil {
		return wake, err
	}
	done, wake, err := p.members.takeTurns()
	if err == nil && len(done) > 0 {
		if err = p.checkConnection(); err == nil {
			err = p.term.Commit(ctx, done)
		}
	}
	switch {
	case err != nil || p.cursor.Sequence() == p.marked:
	case p.markAt.IsZero():
		p.markAt = time.Now().Add(markAfter)
	case time.Now().After(p.markAt):
		err = p.mark(ctx)
	}
	return cmp.Or(wake, p.markAt), err
}

// checkTerm looks for a successor if something is long overdue.
func (p *publisher) checkTerm(ctx context.Context, due time.Time) (err error) {
	if time.Since(state.Latest(due, p.checkedAt)) > staleAfter {
		err = p.term.Confirm(ctx)
		p.checkedAt = time.Now()
	}
	return err
}

func (p *publisher) publish(ctx context.Context, fact *eventlog.Fact) error {
	if err := p.checkTerm(ctx, fact.Time); err != nil {
		return err
	}
	if err := p.members.sendAheadOf(&fact.Event); err != nil {
		return err
	}
	p.members.queue(&fact.Event)
	return p.send(&fact.Event, fact.JSON)
}

var header = nats.Header{"Content-Type": {events.ContentType}}

func (p *publisher) send(fact *events.Event, data []byte) error {
	noun := fact.Noun()
	if noun == "" { // a later release has written it
		noun, _, _ = strings.Cut(strings.TrimPrefix(fact.Type(), "berth."), ".")
	}
	subject := events.FactSubject(cmp.Or(fact.Team, events.FleetTeam), noun, fact.Subject)
	return p.Conn.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: data})
}

// checkConnection ends the term if what was sent may have been lost, so that the next goes on from the mark.
func (p *publisher) checkConnection() error {
	if !p.Conn.IsConnected() || p.Conn.Stats().Reconnects != p.reconnects {
		return errors.New("the connection to NATS has dropped")
	}
	return nil
}

func (p *publisher) mark(ctx context.Context) error {
	err := p.checkConnection()
	if err == nil {
		err = p.Log.MarkPublished(ctx, p.cursor.Sequence())
	}
	if err == nil {
		p.marked, p.markAt = p.cursor.Sequence(), time.Time{}
	}
	return err
}

// markAtEnd spares subscribers any repeats after a clean stop.
func (p *publisher) markAtEnd(ctx context.Context) {
	if p.cursor.Sequence() > p.marked && p.term.Read(func(*state.State) {}) == nil {
		briefly, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = p.mark(briefly) // or they come again
	}
}
