package admission

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestNodeNamesAreHeldAgainstTheFleet(t *testing.T) {
	w := statetest.New(t, `nodes:
  - {name: alpha, cpu: 8, memory: 32GB}
  - {name: bravo, cpu: 8, memory: 32GB}
  - {name: retired, cpu: 8, memory: 32GB}`)
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.NodeRemoved{Name: "retired"}})
	w.Offer(events.Offer{Machine: events.Machine{Name: "machine"}, Limit: 1})
	const (
		slip   = "there is no node alhpa; did you mean alpha?"
		listed = "; berth nodes lists them"
	)
	for _, test := range []struct{ keys, problems, warnings string }{
		{keys: "node_names: [alpha, machine], exclude_nodes: [bravo]"},
		{keys: "exclude_nodes: [machine]"},
		{keys: "node_names: [bravo, alhpa]", problems: "node_names[1]: " + slip},
		{keys: "node_names: [retired]", problems: "node_names[0]: there is no node retired" + listed},
		{keys: "node_names: [alhpa], wait_for_capacity: true", warnings: "node_names[0]: " + slip},
		{keys: "exclude_nodes: [alhpa]", warnings: "exclude_nodes[0]: " + slip},
		{
			keys:     "node_names: [bravo, alpha], exclude_nodes: [alpha], wait_for_capacity: true",
			problems: "exclude_nodes[0]: alpha is also in node_names; keep one",
		},
		{
			keys: "exclude_nodes: [a, b, c, d, e]",
			warnings: "exclude_nodes[0]: there is no node a" + listed +
				"\nexclude_nodes[1]: there is no node b" + listed +
				"\nexclude_nodes[2]: there is no node c" + listed +
				"\nexclude_nodes: no node has 2 more of these names" + listed,
		},
	} {
		problems, warnings := checkNodeNames(w.State, *w.Spec("{" + test.keys + "}"))
		if problems.Error() != test.problems || strings.Join(warnings, "\n") != test.warnings {
			t.Errorf("%s: got %q and %q, want %q and %q", test.keys, problems, warnings, test.problems, test.warnings)
		}
	}
}
