package host

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Prober listens to the agents' heartbeats.
type Prober struct {
	Conn   *nats.Conn
	Logger *slog.Logger
	// Ignores, if set, names agents that get no answer, and whose nodes so fall silent.
	Ignores func(agent string) bool
	// Objection, if set, says why an agent may not offer a node, or nothing if it may.
	Objection func(agent, node string) string
}

// Probe implements backend.Prober.
func (p Prober) Probe(ctx context.Context, registry backend.Registry, ready func()) error {
	subscription, err := p.Conn.SubscribeSync(wire.AgentSubject("*", wire.TopicHeartbeat))
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := p.Conn.FlushTimeout(5 * time.Second); err != nil {
		return err
	}
	ready()
	pages := map[string][]events.Node{} // of the reports that are under way, by agent
	for {
		message, err := subscription.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		agent := wire.AgentOf(message.Subject)
		if p.Ignores != nil && p.Ignores(agent) {
			continue
		}
		var heartbeat wire.Heartbeat
		if err := json.Unmarshal(message.Data, &heartbeat); err != nil || heartbeat.Revision == "" {
			p.Logger.Warn("a heartbeat cannot be read", "agent", agent, "cause", err)
			continue
		}
		var reply wire.HeartbeatReply
		reply.Current, reply.Every = registry.Heard(agent, heartbeat.Revision)
		nodes, whole := collectPages(pages, agent, heartbeat.Page)
		if whole {
			reply.Complaints, err = p.report(ctx, registry, agent, heartbeat.Revision, nodes)
			if err != nil {
				return err
			}
			reply.Current = len(reply.Complaints) == 0
		}
		reply.Lease = registry.Grant()
		if !reply.Current && !whole {
			reply.Lease.Sequence = 0 // the nodes may be lost until they have been reported
		}
		respond(message, reply)
	}
}

// report leaves out the nodes that the agent is not allowed to offer.
func (p Prober) report(
	ctx context.Context, registry backend.Registry, agent, revision string, nodes []events.Node,
) ([]string, error) {
	var objections []string
	if p.Objection != nil {
		nodes = slices.DeleteFunc(nodes, func(node events.Node) bool {
			objection := p.Objection(agent, node.Name)
			if objection != "" {
				objections = append(objections, objection)
				revision = "" // so that it is asked for its nodes again
			}
			return objection != ""
		})
	}
	complaints, err := registry.Report(ctx, agent, revision, nodes)
	return append(objections, complaints...), err
}

// collectPages returns an agent's nodes once all their pages have come in order.
func collectPages(
	pages map[string][]events.Node, agent string, page *wire.NodesPage,
) (nodes []events.Node, whole bool) {
	if page == nil {
		return nil, false
	}
	if page.Offset > 0 {
		nodes = pages[agent]
	}
	delete(pages, agent)
	if page.Offset != len(nodes) {
		return nil, false
	}
	for _, node := range page.Nodes {
		// An agent cannot choose its backend or its price.
		node.Backend = events.HostsBackend
		node.BackendKind = events.HostsBackend
		node.Paid = false
		node.Price = 0
		nodes = append(nodes, node)
	}
	if len(nodes) < page.Total {
		pages[agent] = nodes
	}
	return nodes, len(nodes) == page.Total
}

// respond drops a reply that cannot be sent, since the agent asks again.
func respond(request *nats.Msg, reply any) {
	data, err := json.Marshal(reply)
	if err == nil {
		_ = request.Respond(data)
	}
}
