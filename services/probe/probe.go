// Package probe is the service that says what capacity exists, and when silence means that it is lost.
//
// probe.go takes in what a backend reports, silence.go notices what it does not, and lease.go grants the
// hosts their leases. The decisions are in internal/core/capacity.
package probe

import (
	"context"
	"slices"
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
		r.reconnects = env.Conn.Stats().Reconnects
		r.lost = r.timeouts().Lost
		if backendName == events.HostsBackend {
			r.configured = configured
		}
		r.nodesOf = map[string][]string{}
		env.Log.Read(func(st *state.State) {
			for _, site := range st.Sites() {
				r.nodesOf[site.Agent] = append(r.nodesOf[site.Agent], site.Name)
			}
		})
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return prober.Probe(ctx, r, env.Ready) })
		group.Go(func() error { return r.watchSilence(ctx) })
		return group.Wait()
	})
}

// registry implements backend.Registry for one term.
type registry struct {
	env     service.Env
	term    *service.Term
	backend string
	// configured has the backends of the settings if this probe is the one that retires all others.
	configured []string

	mu sync.Mutex
	// listened is the clock by which silence is measured. It advances only while berth can receive heartbeats,
	// so time when it was down, paused or cut off from NATS counts against no node.
	listened time.Duration
	sources  map[string]*source
	heardAt  time.Duration // of any source
	// nodesOf has at least the nodes that each source has in the log. Without it, every report would look through
	// the fleet, and after a takeover every agent sends one.
	nodesOf map[string][]string
	// No check is needed while the log stays at the sequence checked, until listened reaches checkAt.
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

func (r *registry) noteHeartbeat(name string) *source {
	if r.sources[name] == nil {
		r.sources[name] = &source{}
	}
	// The tick that is under way does not count, or a node could be lost before its lease has ended.
	r.sources[name].heardAt = r.listened + tick
	r.heardAt = r.listened
	return r.sources[name]
}

// askForReports makes every source send a whole report after its next heartbeat.
func (r *registry) askForReports() {
	for _, source := range r.sources {
		source.revision = ""
	}
}

func (r *registry) Heard(name, revision string) (current bool, every time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.noteHeartbeat(name).revision == revision, heartbeatEvery(r.timeouts())
}

func heartbeatEvery(timeouts events.Timeouts) time.Duration {
	return min(slowestHeartbeat, time.Duration(timeouts.Unreachable)/5)
}

func (r *registry) timeouts() (timeouts events.Timeouts) {
	r.env.Log.Read(func(st *state.State) { timeouts = st.Policy.Timeouts })
	return timeouts
}

func (r *registry) Report(
	ctx context.Context, name, revision string, nodes []events.Node,
) (complaints []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		facts, complaints = capacity.Amend(st, name, capacity.Change{Nodes: nodes, Gone: r.nodesOf[name]})
		return facts
	})
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	r.nodesOf[name] = slices.Compact(names)
	if err != nil || len(complaints) > 0 {
		revision = ""
	}
	r.noteHeartbeat(name).revision = revision
	return complaints, err
}

func (r *registry) Amend(
	ctx context.Context, name, revision string, change capacity.Change,
) (complaints []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.term.Decide(ctx, func(st *state.State) (facts []events.Event) {
		facts, complaints = capacity.Amend(st, name, change)
		return append(facts, capacity.Offers(st, r.backend, change.Offers)...)
	})
	source := r.noteHeartbeat(name)
	if err == nil && change.Whole {
		source.revision = revision
	}
	return complaints, err
}
