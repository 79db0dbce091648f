package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
)

const (
	// devicesPerPage keeps a page of nodes below the smallest max_payload.
	devicesPerPage = 1500
	firstRetry     = 10 * time.Millisecond
	slowestRetry   = 500 * time.Millisecond
	// quietFor is how long the probe may be away before that is worth a line in the log.
	quietFor = 10 * time.Second
)

// sendHeartbeats says that the agent is alive, and sends its nodes whenever the log lacks them.
func (a *agent) sendHeartbeats(ctx context.Context, inventories <-chan []events.Node) error {
	nodes := <-inventories
	revision, err := revisionOf(nodes)
	joined, warned, answeredAt := false, false, time.Now()
	var complaints []string
	retries := retry.Doubling(2*firstRetry, slowestRetry)
	for err == nil {
		var pause time.Duration
		reply, failed := a.heartbeat(ctx, revision, nodes)
		switch {
		case failed != nil:
			a.checkWhetherBerthIsDown(ctx, revision)
			pause = retries.NextBackOff()
			if !warned && time.Since(answeredAt) > quietFor {
				a.Logger.Warn("the probe service does not answer; tasks run on while the lease lasts, "+
					"or berth is seen to be down", "cause", failed)
				warned = true
			}
		case !joined && len(reply.Complaints) >= len(nodes) && !a.Patient:
			return errors.New(reply.Complaints[0])
		default:
			if !slices.Equal(complaints, reply.Complaints) && len(reply.Complaints) > 0 {
				a.Logger.Warn("some nodes were not taken", "count", len(reply.Complaints), "first", reply.Complaints[0])
			}
			if !joined && (reply.Current || (len(reply.Complaints) > 0 && len(reply.Complaints) < len(nodes))) {
				joined = true
				a.Ready()
			}
			pause = max(reply.Every, firstRetry)
			complaints = reply.Complaints
			warned = false
			answeredAt = time.Now()
		}
		select {
		case nodes = <-inventories:
			revision, err = revisionOf(nodes)
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (a *agent) heartbeat(
	ctx context.Context,
	revision string,
	nodes []events.Node,
) (reply wire.HeartbeatReply, err error) {
	send := func(page *wire.NodesPage) error {
		data, err := json.Marshal(wire.Heartbeat{Revision: revision, Page: page})
		if err != nil {
			return err
		}
		sent := lease.Now()
		reply = wire.HeartbeatReply{}
		err = a.request(ctx, wire.TopicHeartbeat, data, &reply)
		if err == nil {
			a.confirmLease(reply.Lease, sent)
		}
		return err
	}
	if err := send(nil); err != nil || reply.Current {
		return reply, err
	}
	for offset := 0; offset < len(nodes) && err == nil; {
		page := &wire.NodesPage{Offset: offset, Total: len(nodes)}
		for devices := 0; offset < len(nodes) && devices < devicesPerPage; offset++ {
			page.Nodes = append(page.Nodes, nodes[offset])
			devices = devices + 2 + len(nodes[offset].GPUs)
		}
		err = send(page)
	}
	return reply, err
}

func revisionOf(nodes []events.Node) (string, error) {
	hash := sha256.New()
	err := json.Write(hash, nodes)
	return hex.EncodeToString(hash.Sum(nil)[:12]), err
}
