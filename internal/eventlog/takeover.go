package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// The lease is a subscription, not a stored record: the active instance answers on a subject
// of its own. When its process dies the server says "no responders" at once, so a restart
// waits out no expiry. The lease only picks who tries; the fence is what makes it safe.
const (
	leasePoll    = 500 * time.Millisecond
	leaseTimeout = 4 * time.Second
)

func leaseSubject(instance string) string { return "berth.lease." + instance }

// Candidate returns a writer for a service once no other instance is active. It calls
// standingBy each time it finds one. The writer's first append must be its Started fact.
func (l *Log) Candidate(ctx context.Context, service string, standingBy func()) (*Writer, error) {
	l.hasWriters.Store(true)
	for {
		var holder state.Writer
		l.Read(func(st *state.State) { holder = st.Writer(service) })
		alive, err := l.holdsLease(ctx, holder.Instance)
		if err != nil {
			return nil, err
		}
		if alive {
			standingBy()
			select {
			case <-time.After(leasePoll):
				continue
			case <-l.ended.Done():
				return nil, l.Err()
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		if err := l.CatchUp(ctx); err != nil {
			return nil, err
		}
		var latest state.Writer
		l.Read(func(st *state.State) { latest = st.Writer(service) })
		if latest.Instance == holder.Instance {
			return l.newWriter(service, latest.Fence)
		}
	}
}

// holdsLease reports whether an instance answers on its subject.
func (l *Log) holdsLease(ctx context.Context, instance string) (bool, error) {
	if instance == "" {
		return false, nil
	}
	pingCtx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	_, err := l.conn.RequestWithContext(pingCtx, leaseSubject(instance), nil)
	if ctx.Err() == nil && (errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded)) {
		return false, nil
	}
	return err == nil, err
}

func (l *Log) newWriter(service string, fence uint64) (w *Writer, err error) {
	instance := service + "-" + strings.ToLower(rand.Text()[:12])
	w = &Writer{log: l, service: service, fence: fence, instance: instance}
	l.Read(func(st *state.State) { w.state = st })
	w.lease, err = l.conn.Subscribe(leaseSubject(w.instance), func(ping *nats.Msg) { _ = ping.Respond(nil) })
	return w, err
}

// Started is the fact with which the writer takes over.
func (w *Writer) Started() events.Event {
	return events.Event{
		Team:    events.FleetTeam,
		Subject: w.service,
		Data:    &events.ServiceStarted{Service: w.service, Instance: w.instance, Format: state.Format},
	}
}

// Active reports whether the writer is the service's active one in this state, and since which sequence.
func (w *Writer) Active(st *state.State) (takeover uint64, active bool) {
	writer := st.Writer(w.service)
	return writer.Takeover, writer.Instance == w.instance && st == w.state
}

// Close gives up the lease.
func (w *Writer) Close() { _ = w.lease.Unsubscribe() }
