package intake

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// expire forgets the jobs that retention no longer covers, with the environments that only they
// had. It returns when to call it again.
func (in *intake) expire(ctx context.Context) (wake time.Time, err error) {
	var facts []events.Event
	if err := in.term.Read(func(st *state.State) { facts, wake = admission.Expire(st, time.Now()) }); err != nil ||
		len(facts) == 0 {
		return wake, err
	}
	// Listed before the write, which proves that no successor had yet stored one for a job of its own.
	environments, mark, err := in.vault.Environments(ctx)
	if err != nil {
		return wake, err
	}
	if err := in.term.Commit(ctx, facts); err != nil {
		return wake, err
	}
	used := map[string]bool{}
	err = in.term.Read(func(st *state.State) {
		for _, entry := range st.Entries() {
			if !entry.Expired && entry.Environment != "" {
				used[entry.Environment] = true
			}
		}
	})
	for _, name := range environments {
		if !used[name] && err == nil {
			delete(in.storedEnvironments, name)
			err = in.vault.DeleteEnvironment(ctx, name, mark)
		}
	}
	return time.Now(), err
}

// refuseIfFull keeps the room that is left for the work that has been accepted, and for stopping it.
func (in *intake) refuseIfFull(batch []received, verdicts []admission.Verdict) {
	if in.env.Room == nil {
		return
	}
	full := in.env.Room()
	for i := 0; full != nil && i < len(batch); i++ {
		writes := verdicts[i].Writes()
		if len(writes) == 0 {
			continue
		}
		switch writes[0].Data.(type) {
		case *events.JobAccepted, *events.ArrayAccepted, *events.SecretStored, *events.ReservationRequested:
			verdicts[i] = unlogged(batch[i].Reject(batch[i].Caller.Refuse(events.CodeStorageFull, "%v", full)))
		case *events.JobRejected, *events.RequestRejected:
			verdicts[i] = unlogged(writes[0])
		}
	}
}

// unlogged makes a refusal a verdict that only its caller hears.
func unlogged(refusal events.Event) admission.Verdict {
	refusal.ID, refusal.Source, refusal.Time = "unlogged-"+rand.Text(), state.Source("intake"), time.Now().UTC()
	return admission.Verdict{Fact: refusal, Repeat: true}
}

// fullLogResponder tells callers why there is no verdict while the log is too full even for a takeover.
type fullLogResponder struct {
	env          *service.Env
	read         func(*nats.Msg) *admission.Request
	full         atomic.Pointer[error]
	subscription *nats.Subscription
}

func newFullLogResponder(env *service.Env, read func(*nats.Msg) *admission.Request) *fullLogResponder {
	p := &fullLogResponder{env: env, read: read}
	ready := env.Ready
	env.Failed, env.Ready = p.failed, func() {
		p.failed(nil) // as when another instance has taken over
		ready()
	}
	return p
}

func (p *fullLogResponder) close() { p.failed(nil) }

// failed listens only while that is needed, since "no responders" is how a caller otherwise learns that intake is away.
func (p *fullLogResponder) failed(cause error) {
	if cause != nil && p.env.Room != nil && p.env.Room() != nil {
		cause = p.env.Room()
	}
	if !errors.Is(cause, streams.ErrFull) {
		_ = p.subscription.Unsubscribe() // there may be none
		p.subscription = nil
	} else if p.full.Store(&cause); p.subscription == nil {
		p.subscription, _ = p.env.Conn.Subscribe(events.RequestSubject("*", "*"), p.answer) // or at the next failure
	}
}

// answer gives no verdict: the write that failed may have been this very request's.
func (p *fullLogResponder) answer(message *nats.Msg) {
	if message.Reply != "" {
		request := p.read(message)
		respond(*p.env, message,
			unlogged(request.Reject(request.Caller.Refuse(events.CodeUnavailable, "%v", *p.full.Load()))).Fact)
	}
}
