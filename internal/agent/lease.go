package agent

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/support/json"
)

// leaseState is the agent's part in the lease. The supervisors do the freezing.
type leaseState struct {
	lease     lease.Lease // under the agent's lock
	leaseFile *os.File
	// servers has every NATS server that the agent has known of, since one that is cut off forgets the others.
	servers []*url.URL
}

// openLease takes up the lease of an earlier agent, so that a restart does not break it.
func (a *agent) openLease() (err error) {
	path := filepath.Join(a.Folder.path, "lease")
	a.lease, _ = lease.Read(path) // without one, the first heartbeat begins it
	a.leaseFile, err = os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	return err
}

// confirmLease takes the probe's answer, and asks the launcher to confirm the tasks under the new lease.
func (a *agent) confirmLease(grant lease.Grant, sent time.Duration) {
	servers := a.knownServers()
	a.mu.Lock()
	defer a.mu.Unlock()
	was := a.lease.Until
	a.lease.Servers = servers
	a.lease.Confirm(grant, sent, lease.Now())
	a.shareLease()
	for name, n := range a.nodes {
		inDoubt := false
		for _, t := range n.tasks {
			if a.lease.Until < was { // its supervisor would look too late
				t.leaseTold = 0
				t.passLease()
			}
			inDoubt = inDoubt || (t.Leased && t.leaseBegan != a.lease.Began && t.stopped.Err() == nil)
		}
		if inDoubt {
			a.publish(wire.TopicTasks, wire.Report{Node: name, Behind: true})
		}
	}
}

func (a *agent) shareLease() {
	if err := a.lease.Write(a.leaseFile); err != nil {
		a.Logger.Warn("the lease could not be noted on disk, so tasks may be frozen", "cause", err)
	}
}

// confirmTask puts a task under the present lease, if the order shows that its attempt still stands.
// The agent's lock is held.
func (a *agent) confirmTask(t *task, order wire.Order, goal attempts.Goal) {
	// A launcher of the first release says only the order's own sequence, which is never less.
	if goal != attempts.Stop && a.lease.Admits(order.Log, cmp.Or(order.AsOf, order.Sequence)) {
		t.leaseBegan = a.lease.Began
		t.passLease()
	}
}

// passLease tells the task's supervisor of another lease. The agent's lock is held.
func (t *task) passLease() {
	if t.Leased && t.process != nil && t.leaseTold != t.leaseBegan {
		t.process.SetLease(t.leaseBegan)
		t.leaseTold = t.leaseBegan
	}
}

func (a *agent) needsLease(how *wire.Launch) bool { return how.Leased && !a.Unleased }

// mayStart turns away a launch that has waited out a pause or a partition. If it still stands, it comes again.
// The agent's lock is held.
func (a *agent) mayStart(t *task, how *wire.Launch) bool {
	return !a.needsLease(how) || (t.leaseBegan == a.lease.Began && a.lease.Holds(lease.Now()))
}

// leaseFor is what the supervisor of a task starts with, or nil if that needs no lease.
func (a *agent) leaseFor(t *task, how *wire.Launch) *supervisor.Lease {
	if !a.needsLease(how) {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	t.Leased, t.leaseTold = true, t.leaseBegan
	given := &supervisor.Lease{Path: a.leaseFile.Name(), Container: a.containerOf(t)}
	given.Held.Began = t.leaseBegan
	given.Held.Follow(a.lease)
	return given
}

// knownServers returns the servers' addresses. Only the heartbeats call it.
func (a *agent) knownServers() (addresses []string) {
	// The connection's own list leaves out the credentials that a URL may have.
	for _, text := range append(slices.Clone(a.Conn.Opts.Servers), a.Conn.Servers()...) {
		server, err := url.Parse(text)
		if err == nil && server.Port() != "" &&
			!slices.ContainsFunc(a.servers, func(known *url.URL) bool { return known.Host == server.Host }) {
			a.servers = append(a.servers, server)
		}
	}
	for _, server := range a.servers {
		addresses = append(addresses, server.Host)
	}
	return addresses
}

// checkWhetherBerthIsDown extends the lease if berth is down. Every server must show that, since one that
// has no probe may only be cut off from the rest.
func (a *agent) checkWhetherBerthIsDown(ctx context.Context, revision string) {
	sought := lease.Now()
	a.mu.Lock()
	wanted := !a.Unleased && a.lease.WantsEvidence(sought)
	a.mu.Unlock()
	if !wanted || len(a.knownServers()) == 0 {
		return
	}
	for _, server := range a.servers {
		if !a.lacksProbe(ctx, server, revision) {
			return
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lease.Extend(sought, lease.Now())
	a.shareLease()
}

func (a *agent) lacksProbe(ctx context.Context, server *url.URL, revision string) bool {
	ctx, cancel := context.WithTimeout(ctx, a.Conn.Opts.Timeout)
	defer cancel()
	if lease.Refuses(ctx, server.Host) {
		return true
	} else if ctx.Err() != nil {
		return false
	}
	own := &a.Conn.Opts
	conn, err := nats.Options{
		Url:         server.String(),
		Name:        own.Name,
		Timeout:     own.Timeout,
		InboxPrefix: own.InboxPrefix,
		User:        own.User,
		Password:    own.Password,
		Token:       own.Token,
		UserJWT:     own.UserJWT,
		Nkey:        own.Nkey,
		SignatureCB: own.SignatureCB,
		Secure:      own.Secure,
		TLSConfig:   own.TLSConfig,
		RootCAsCB:   own.RootCAsCB,
		TLSCertCB:   own.TLSCertCB,
	}.Connect()
	if err != nil {
		return false
	}
	defer conn.Close()
	data, _ := json.Marshal(wire.Heartbeat{Revision: revision}) // a string always encodes
	_, err = conn.RequestWithContext(ctx, wire.AgentSubject(a.id, wire.TopicHeartbeat), data)
	return errors.Is(err, nats.ErrNoResponders)
}
