// Package test meets berth as its users do: through the built binary, NATS and HTTP.
// It needs nothing but Go and bash.
package test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run than there are cores. The command line still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	berthtest.Main(m)
}

// fleetOf is a fleet file with nodes NAME-1 and up, of 8 H100s each.
func fleetOf(name string, count int) string {
	return fmt.Sprintf("nodes: [{name: %s, count: %d, gpus: [{name: NVIDIA H100 80GB HBM3, count: 8}], cpu: 64, memory: 512GB, disk: 1TB}]\n", name, count)
}

// newHome makes the test parallel, and gives it a home with a fleet.yaml of so many nodes.
func newHome(t *testing.T, nodes int) *berthtest.Home {
	t.Helper()
	t.Parallel()
	home := berthtest.New(t)
	home.Write("fleet.yaml", fleetOf("node", nodes))
	return home
}

// newStack is newHome with berth up running.
func newStack(t *testing.T, nodes int) *berthtest.Home {
	t.Helper()
	home := newHome(t, nodes)
	home.Up("--fleet", "fleet.yaml")
	return home
}

// bash runs a script that must succeed in the home's working folder, and returns its output.
func bash(home *berthtest.Home, script string) string { return home.Under("bash", "-c", script).OK() }

// untilFile is bash that waits for a file, by which a test says when a task goes on.
func untilFile(name string) string { return "until [ -e " + name + " ]; do sleep 0.05; done" }

// saveNumber is bash that writes a variable to a file in one step, for awaitNumber.
func saveNumber(variable, name string) string {
	return fmt.Sprintf("echo %s > %s.new; mv %[2]s.new %[2]s", variable, name)
}

func awaitNumber(t *testing.T, home *berthtest.Home, name string) int {
	t.Helper()
	home.AwaitFile(name)
	pid, err := strconv.Atoi(strings.TrimSpace(home.Read(name)))
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func awaitDeath(t *testing.T, pid int) {
	t.Helper()
	berthtest.Await(t, fmt.Sprintf("process %d to end", pid), func() bool { return !berthtest.Alive(pid) })
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.4000s", what, diff)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.4000s", what, part, text)
		}
	}
}

func lacks(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s has %q:\n%.4000q", what, part, text)
		}
	}
}

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

// endedAs checks a job's final state, the code of its reason and how many attempts it took.
func endedAs(t *testing.T, job events.Job, state events.State, code events.Code, attempts int) {
	t.Helper()
	if job.State != state || job.Reason.Code != code || len(job.Attempts) != attempts {
		t.Fatalf("want %s (%s) after %d attempts, got %s (%s: %s) after %d", state, code, attempts, job.State, job.Reason.Code, job.Reason.Message, len(job.Attempts))
	}
}

func typesOf(facts []events.Event) (types []string) {
	for _, fact := range facts {
		types = append(types, fact.Type())
	}
	return types
}

func countOf(facts []events.Event, eventType string) int {
	return len(slices.DeleteFunc(typesOf(facts), func(other string) bool { return other != eventType }))
}

func nodeStates(home *berthtest.Home) map[string]events.Health {
	states := map[string]events.Health{}
	for _, node := range berthtest.JSON[[]events.NodeStatus](home, "nodes") {
		states[node.Name] = node.State
	}
	return states
}

func awaitNode(t *testing.T, home *berthtest.Home, node string, health events.Health) {
	t.Helper()
	berthtest.Await(t, fmt.Sprintf("%s to be %s", node, health), func() bool { return nodeStates(home)[node] == health })
}

func freeGPUs(home *berthtest.Home) int {
	return len(berthtest.JSON[[]events.GPUStatus](home, "gpus", "--free"))
}
