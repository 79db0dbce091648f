package probe

import (
	"context"
	"time"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (r *registry) watchSilence(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(tick): // a ticker would make up for one that was late
		}
		active, err := r.confirmTerm(ctx)
		if active {
			err = r.checkSilence(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *registry) checkSilence(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listened += tick
	r.allowForLeases()
	return r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		if st.Sequence == r.checked && r.listened < r.checkAt {
			return nil
		}
		r.checked = st.Sequence
		r.checkAt = r.nextTimeout(st.Policy.Timeouts)
		silences := capacity.Silence(st, func(name string) time.Duration {
			if known := r.sources[name]; known != nil {
				return r.listened - max(known.heardAt, r.countsFrom)
			}
			return r.listened - r.countsFrom
		})
		for _, fact := range silences {
			site := st.Node(fact.Subject)
			if site.Backend != r.backend {
				continue
			}
			// The source must report afresh for its nodes to be ready again.
			if known := r.sources[site.Agent]; known != nil {
				known.revision = ""
			}
			facts = append(facts, fact)
		}
		unreachable := time.Duration(st.Policy.Timeouts.Unreachable)
		if r.listened-r.heardAt < unreachable {
			facts = append(facts, capacity.Realign(st, r.backend)...)
		} else {
			suspended := capacity.SuspendOffers(st, r.backend)
			facts = append(facts, suspended...)
			if len(suspended) > 0 {
				r.askForReports()
			}
		}
		if len(r.configured) > 0 && r.listened >= unreachable {
			facts = append(facts, capacity.Retire(st, r.configured)...)
		}
		return facts
	})
}

// nextTimeout is the earliest value of listened at which a source can time out. A heartbeat never makes it earlier.
func (r *registry) nextTimeout(timeouts events.Timeouts) time.Duration {
	next := r.listened + time.Duration(min(timeouts.Unreachable, timeouts.Lost))
	consider := func(heardAt time.Duration) {
		for _, timeout := range []events.Duration{timeouts.Unreachable, timeouts.Lost} {
			at := heardAt + time.Duration(timeout)
			if at > r.listened {
				next = min(next, at)
			}
		}
	}
	consider(r.countsFrom) // for those not heard from since
	for _, source := range r.sources {
		consider(source.heardAt)
	}
	return next
}
