package probe_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/probe"
)

type rig struct {
	*servicetest.Process
	t     *testing.T
	nodes []events.Node
}

func start(t *testing.T, earlier ...events.Event) rig {
	r := rig{servicetest.New(t, natstest.Start(t)), t, statetest.Nodes(t, "nodes: [{name: node, count: 3, cpu: 8, memory: 8GB}]")}
	for _, fact := range earlier {
		r.Write("probe-hosts", fact)
	}
	r.Run(func(ctx context.Context, env service.Env) error {
		return probe.Run(ctx, env, events.HostsBackend, host.Prober{Conn: env.Conn, Logger: env.Logger})
	})
	return r
}

func (r rig) beat(agent, revision string, page *wire.NodesPage) (reply wire.HeartbeatReply) {
	r.t.Helper()
	data, err := json.Marshal(wire.Heartbeat{Revision: revision, Page: page})
	natstest.Must(r.t, err)
	answer, err := r.Conn.Request(wire.AgentSubject(agent, wire.TopicHeartbeat), data, natstest.Patience)
	natstest.Must(r.t, err)
	natstest.Must(r.t, json.Unmarshal(answer.Data, &reply))
	return reply
}

func (r rig) page(from, to int) *wire.NodesPage {
	return &wire.NodesPage{Offset: from, Total: len(r.nodes), Nodes: r.nodes[from:to]}
}

func (r rig) sites() (sites []state.Site) {
	r.Log.Read(func(st *state.State) {
		for _, site := range st.Sites() {
			sites = append(sites, *site)
		}
	})
	return sites
}

func TestOnlyAWholeReportEntersTheLog(t *testing.T) {
	r := start(t)
	natstest.Must(t, r.Conn.Publish(wire.AgentSubject("a", wire.TopicHeartbeat), []byte("junk")))
	r.nodes[0].Backend, r.nodes[0].Paid = "cloud", true
	for _, page := range []*wire.NodesPage{nil, r.page(0, 1), r.page(2, 3), r.page(0, 2)} {
		if r.beat("a", "one", page).Current || len(r.sites()) > 0 {
			t.Fatalf("the log has nodes after the page %+v", page)
		}
	}
	if !r.beat("a", "one", r.page(2, 3)).Current || !r.beat("a", "one", nil).Current || r.beat("a", "two", nil).Current {
		t.Error("the probe does not know which revision it has")
	}
	if sites := r.sites(); len(sites) != 3 || sites[0].Backend != events.HostsBackend || sites[0].Paid || sites[0].Agent != "a" {
		t.Errorf("the nodes are %+v", sites)
	}
	if reply := r.beat("b", "one", r.page(0, 3)); reply.Current || len(reply.Complaints) != 3 {
		t.Errorf("a second agent with the same nodes got %+v", reply)
	}
}

func TestANodeThatItsAgentNoLongerReportsIsRemoved(t *testing.T) {
	reported := func(name, agent string) events.Event {
		node := events.Node{Agent: agent}
		node.Name, node.Backend = name, events.HostsBackend
		return events.Event{Team: events.FleetTeam, Subject: name, Data: &events.NodeReported{Node: node}}
	}
	r := start(t, reported("before-this-probe", "a"), reported("anothers", "b"))
	r.beat("a", "one", r.page(0, 3))
	r.nodes = r.nodes[:2]
	r.beat("a", "two", r.page(0, 2))
	var left []string
	for _, site := range r.sites() {
		if !site.Removed {
			left = append(left, site.Name)
		}
	}
	if !slices.Equal(left, []string{"anothers", r.nodes[0].Name, r.nodes[1].Name}) {
		t.Errorf("the nodes are %q", left)
	}
}

func TestSilentNodeIsUnreachableThenLostAndMustReportAfresh(t *testing.T) {
	r := start(t)
	timeouts := events.Timeouts{Unreachable: events.Duration(time.Second), Lost: events.Duration(1500 * time.Millisecond)}
	r.Write("intake", events.Event{Team: events.FleetTeam, Data: &events.SettingsChanged{Policy: events.Policy{Timeouts: timeouts}}})
	r.beat("a", "one", r.page(0, 3))
	r.Await("the node to be lost", func(st *state.State) bool { return st.Node("node-1").Health == events.Lost })
	var healths []events.Health
	for _, fact := range r.Facts("") {
		if silent, ok := fact.Data.(*events.NodeSilent); ok && silent.Name == "node-1" {
			healths = append(healths, silent.Health)
		}
	}
	if !slices.Equal(healths, []events.Health{events.Unreachable, events.Lost}) {
		t.Errorf("the node was %q", healths)
	}

	r.Write("intake", events.Event{Team: events.FleetTeam, Data: &events.SettingsChanged{}})
	if r.beat("a", "one", nil).Current {
		t.Error("the agent is not asked for its nodes")
	}
	r.beat("a", "one", r.page(0, 3))
	if r.sites()[0].Health != events.Ready {
		t.Errorf("the node is %s after a new report", r.sites()[0].Health)
	}
}
