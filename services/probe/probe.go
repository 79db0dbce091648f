// Package probe is the service that says what capacity exists, and when silence means that it is lost.
package probe

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	tick             = 500 * time.Millisecond
	slowestHeartbeat = 5 * time.Second
)

// Run writes what a backend's prober finds to the log, until ctx ends. Given the names of all
// the backends in the settings, the hosts' probe also retires the capacity of any other.
func Run(ctx context.Context, env service.Env, backendName string, prober backend.Prober, configured ...string) error {
	return env.Lead(ctx, "probe-"+backendName, func(ctx context.Context, term *service.Term) error {
		r := &registry{env: env, term: term, backend: backendName, sources: map[string]*source{}, activeAt: time.Now()}
		r.reconnects, r.lost = env.Conn.Stats().Reconnects, r.timeouts().Lost
		if backendName == events.HostsBackend {
			r.configured = configured
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return prober.Probe(ctx, r, env.Ready) })
		group.Go(func() error { return r.watchSilence(ctx) })
		return group.Wait()
	})
}

type registry struct {
	env     service.Env
	term    *service.Term
	backend string
	// configured is empty unless this probe answers for backends that have left the settings.
	configured []string

	mu sync.Mutex
	// listened is the clock of silence. It advances only while berth can hear, so time when
	// it was down, paused or cut off from NATS counts against no node.
	listened time.Duration
	sources  map[string]*source
	heardAt  time.Duration // of any source
	// The fleet needs no look while the log stays at checked, until listened reaches checkAt.
	checked uint64
	checkAt time.Duration

	activeAt   time.Time     // when the log's leader last had this probe as the active one
	countsFrom time.Duration // no silence is older than this
	reconnects uint64
	lost       events.Duration // the timeout under which the sources have reported
}

type source struct {
	heardAt  time.Duration
	revision string // of the report that the log reflects in full
}

func (r *registry) hear(name string) *source {
	if r.sources[name] == nil {
		r.sources[name] = &source{}
	}
	// The tick that is under way does not count, or a node could be lost before its lease has ended.
	r.sources[name].heardAt, r.heardAt = r.listened+tick, r.listened
	return r.sources[name]
}

func (r *registry) Heard(name, revision string) (current bool, every time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hear(name).revision == revision, heartbeatEvery(r.timeouts())
}

func heartbeatEvery(timeouts events.Timeouts) time.Duration {
	return min(slowestHeartbeat, time.Duration(timeouts.Unreachable)/5)
}

func (r *registry) timeouts() (timeouts events.Timeouts) {
	r.env.Log.Read(func(st *state.State) { timeouts = st.Policy.Timeouts })
	return timeouts
}

func (r *registry) Report(ctx context.Context, name, revision string, nodes []events.Node) (complaints []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		facts, complaints = capacity.Report(st, name, nodes)
		return facts
	})
	if err != nil || len(complaints) > 0 {
		revision = ""
	}
	r.hear(name).revision = revision
	return complaints, err
}

func (r *registry) Amend(ctx context.Context, name, revision string, change capacity.Change) (complaints []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		facts, complaints = capacity.Amend(st, name, change)
		return append(facts, capacity.Offers(st, r.backend, change.Offers)...)
	})
	if source := r.hear(name); err == nil && change.Whole {
		source.revision = revision
	}
	return complaints, err
}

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
	r.honourLeases()
	return r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		if st.Sequence == r.checked && r.listened < r.checkAt {
			return nil
		}
		r.checked, r.checkAt = st.Sequence, r.nextTimeout(st.Policy.Timeouts)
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
		} else if suspended := capacity.SuspendOffers(st, r.backend); len(suspended) > 0 {
			facts = append(facts, suspended...)
			for _, source := range r.sources {
				source.revision = ""
			}
		}
		if len(r.configured) > 0 && r.listened >= unreachable {
			facts = append(facts, capacity.Retire(st, r.configured)...)
		}
		return facts
	})
}

// nextTimeout is the soonest that a silence can come to matter. Hearing from a source never brings that forward.
func (r *registry) nextTimeout(timeouts events.Timeouts) time.Duration {
	next := r.listened + time.Duration(min(timeouts.Unreachable, timeouts.Lost))
	consider := func(heardAt time.Duration) {
		for _, timeout := range []events.Duration{timeouts.Unreachable, timeouts.Lost} {
			if at := heardAt + time.Duration(timeout); at > r.listened {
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
