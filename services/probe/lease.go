package probe

import (
	"context"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (r *registry) Grant() lease.Grant {
	r.mu.Lock()
	defer r.mu.Unlock()
	return lease.Grant{
		Term: lease.TermOf(time.Duration(r.timeouts().Lost)), Age: time.Since(r.activeAt),
		Log: r.env.Log.ID(), Sequence: r.env.Log.Rank(r.env.Log.Sequence()),
	}
}

// confirmTerm asks the log's leader, as often as hosts send heartbeats, whether this probe is still the active one.
// One that is cut off together with some agents would otherwise renew their leases while its successor loses them.
func (r *registry) confirmTerm(ctx context.Context) (active bool, _ error) {
	if !r.env.Conn.IsConnected() {
		return false, nil
	}
	timeouts, asked := r.timeouts(), time.Now()
	age := asked.Sub(r.activeAt)
	if r.backend != events.HostsBackend || age < heartbeatEvery(timeouts) {
		return true, nil
	}
	if err := r.env.Log.CatchUp(ctx); err != nil {
		if age < time.Duration(timeouts.Lost)/4 {
			return false, nil
		}
		return false, err // with no probe at all, the agents can find out that berth is down
	}
	if err := r.term.Read(func(*state.State) {}); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.activeAt = asked
	return true, nil
}

// honourLeases allows for leases that outlast the silence as it has been counted. The lock is held.
func (r *registry) honourLeases() {
	// While this probe was away from NATS, an agent may have renewed its lease for the lack of one.
	if reconnects := r.env.Conn.Stats().Reconnects; reconnects != r.reconnects {
		r.reconnects, r.countsFrom = reconnects, r.listened
	}
	// A node keeps a longer timeout until its next report shows that its agent knows of the shorter.
	lost := r.timeouts().Lost
	if lost < r.lost && r.backend == events.HostsBackend {
		for _, source := range r.sources {
			source.revision = ""
		}
	}
	r.lost = lost
}
