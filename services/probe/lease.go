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

// confirmTerm asks the log's leader, once for each heartbeat interval, whether this probe is still the active
// one. Otherwise a probe that is cut off together with some agents would renew their leases, while its
// successor declares them lost.
func (r *registry) confirmTerm(ctx context.Context) (active bool, _ error) {
	if !r.env.Conn.IsConnected() {
		return false, nil
	}
	timeouts := r.timeouts()
	asked := time.Now()
	age := asked.Sub(r.activeAt)
	if r.backend != events.HostsBackend || age < heartbeatEvery(timeouts) {
		return true, nil
	}
	if err := r.env.Log.CatchUp(ctx); err != nil {
		if age < time.Duration(timeouts.Lost)/4 {
			return false, nil
		}
		return false, err // once this probe stops, the agents can find out that berth is down
	}
	if err := r.term.Read(func(*state.State) {}); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.activeAt = asked
	return true, nil
}

// allowForLeases handles the two cases in which a lease can outlast the silence that has been counted. The
// caller holds the lock.
func (r *registry) allowForLeases() {
	// While this probe was disconnected, an agent may have renewed its own lease because no probe answered.
	reconnects := r.env.Conn.Stats().Reconnects
	if reconnects != r.reconnects {
		r.reconnects = reconnects
		r.countsFrom = r.listened
	}
	// A node keeps a longer timeout until its next report shows that its agent knows of the shorter.
	lost := r.timeouts().Lost
	if lost < r.lost && r.backend == events.HostsBackend {
		r.askForReports()
	}
	r.lost = lost
}
