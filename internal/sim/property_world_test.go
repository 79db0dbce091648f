package sim_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// mix says what a random scene may have besides non-preemptible gangs of whole GPUs with time limits.
type mix struct {
	untimed, preemptible, priorities, limits, shares, chains bool
	exact                                                    bool // jobs run to their time limits
}

var everything = mix{untimed: true, preemptible: true, priorities: true, limits: true, shares: true, chains: true}

// scene is a random fleet with its teams and jobs.
type scene struct {
	setup    sim.Setup
	arrivals []sim.Arrival
}

var sceneStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// eachScene tests so many seeds, times BERTH_TEST_SEEDS if that is set.
func eachScene(t *testing.T, seeds int, m mix, test func(*testing.T, scene)) {
	t.Helper()
	factor, _ := strconv.Atoi(os.Getenv("BERTH_TEST_SEEDS"))
	for seed := range seeds * max(1, factor) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, newScene(t, uint64(seed), m)) })
	}
}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func roll[T any](d dice, faces ...T) T { return faces[d.IntN(len(faces))] }

func newScene(t *testing.T, seed uint64, m mix) (s scene) {
	t.Helper()
	d, cpu := dice{rand.New(rand.NewPCG(seed, 1))}, 256
	if m.shares {
		cpu = 16
	}
	fleet := "nodes:\n"
	for _, model := range []string{"H100", "T4"}[:1+d.IntN(2)] {
		for i := range 2 + d.IntN(3) {
			fleet += fmt.Sprintf("  - {name: %s-%d, gpus: [{name: %s, count: %d}], cpu: %d, memory: 64GB, labels: {rack: r%d}}\n",
				strings.ToLower(model), i, model, roll(d, 4, 4, 8), cpu, i%2)
		}
	}
	s.setup.Nodes = statetest.Nodes(t, fleet)
	s.setup.Settings.Queue.Patience = events.Duration(roll(d, time.Hour, 12*time.Hour))
	for _, name := range []string{"team-a", "team-b", "team-c"} {
		team := events.Team{Name: name, Weight: 1 + d.IntN(3), MaxPriority: new(100)}
		if m.limits && d.oneIn(2) {
			team.Quota = map[string]int{roll(d, "H100", events.AnyModel): roll(d, 2, 4)}
		}
		if m.limits && d.oneIn(2) {
			team.Ceiling = map[string]int{roll(d, "H100", events.AnyModel): roll(d, 4, 8, 12)}
		}
		s.setup.Teams = append(s.setup.Teams, team)
	}
	specs, at := statetest.New(t, ""), sceneStart
	for jobs := 0; jobs < 50; {
		at = at.Add(roll(d, 0, 7*time.Second, 2*time.Minute, 11*time.Minute))
		duration := time.Duration(60+d.IntN(5400)) * time.Second
		arrival := sim.Arrival{
			At: at, Team: roll(d, s.setup.Teams...).Name, User: roll(d, "user-a", "user-b"),
			Spec: *specs.Spec(d.spec(m, duration)), Duration: duration, Key: fmt.Sprint("key-", len(s.arrivals)),
		}
		for _, chained := range d.chain(m, arrival, s.arrivals) {
			s.arrivals, jobs = append(s.arrivals, chained), jobs+chained.Size()
		}
	}
	return s
}

func (d dice) spec(m mix, duration time.Duration) string {
	count, nodes, cpu := roll(d, 1, 1, 2, 4, 4), roll(d, 1, 1, 1, 1, 2, 2, 3), ""
	gpu := fmt.Sprintf(roll(d, "%d", "%d", "H100:%d", "T4:%d", "[T4:%[1]d, H100:%[1]d]"), count)
	if m.shares && d.oneIn(3) {
		gpu, cpu = roll(d, "0", "0.25", "0.5", "0.7", gpu), roll(d, "", ", cpu: 10", ", memory: 40GB")
	}
	lines := []string{fmt.Sprintf("nodes: %d\nresources: {gpu: %s%s}", nodes, gpu, cpu)}
	add := func(wanted bool, format string, value any) {
		if wanted {
			lines = append(lines, fmt.Sprintf(format, value))
		}
	}
	if !m.exact {
		duration = duration * time.Duration(roll(d, 3, 4, 6, 12)) / 4
	}
	add(!m.untimed || d.oneIn(2), "time: %.0fs", duration.Seconds())
	add(d.oneIn(5), "same: %s", "rack")
	add(m.preemptible && d.oneIn(2), "preemptible: true\ngrace: %s", roll(d, "0s", "30s", "30s", "5m"))
	add(m.priorities && d.oneIn(2), "priority: %d", roll(d, 10, 70, 90))
	add(m.shares && nodes > 1 && d.oneIn(5), "reducers: {count: %d, command: reduce, resources: {cpu: 2, memory: 1GB}}", 1)
	return strings.Join(lines, "\n")
}

// chain may make an arrival fail, be given up, depend on an earlier one, or be an array in either form.
func (d dice) chain(m mix, arrival sim.Arrival, earlier []sim.Arrival) []sim.Arrival {
	if !m.chains {
		return []sim.Arrival{arrival}
	}
	arrival.Fails = d.oneIn(8)
	if arrival.Fails {
		arrival.Spec.Retries = d.IntN(2)
	}
	if d.oneIn(10) {
		arrival.CancelAt = arrival.At.Add(20 * time.Minute)
	}
	if len(earlier) > 0 && d.oneIn(6) {
		first := roll(d, earlier...)
		arrival.Team = first.Team
		job := &arrival.Spec
		*roll(d, &job.After, &job.After, &job.AfterAny, &job.AfterFailure) = []string{first.Key}
		if first.Spec.IsArray() && d.oneIn(2) {
			arrival.Spec.Array, arrival.Spec.AfterEach = first.Spec.Array, []string{first.Key}
			return []sim.Arrival{arrival}
		}
	}
	if d.oneIn(8) {
		arrival.Spec.Array = &events.ArrayMember{Range: roll(d, "0-4", "0-4%1", "1-9:2%2")}
		return []sim.Arrival{arrival}
	}
	if !d.oneIn(10) {
		return []sim.Arrival{arrival}
	}
	array, limit := slices.Repeat([]sim.Arrival{arrival}, 5), d.IntN(3)
	for i := range array {
		array[i].Spec.Array = &events.ArrayMember{Name: arrival.Key, Index: i, Limit: limit}
	}
	return array
}

// play simulates the scene. A watcher gets each fact with the state that comes before it.
func (s scene) play(t *testing.T, watchers ...func(*state.State, events.Event)) (log []events.Event, end *state.State) {
	t.Helper()
	end = state.New()
	s.setup.Fact = func(fact events.Event) error {
		log = append(log, fact)
		if len(log) > 100*max(50, len(s.arrivals)) {
			return fmt.Errorf("%d facts for %d jobs", len(log), len(s.arrivals))
		}
		for _, watch := range watchers {
			watch(end, fact)
		}
		return end.Apply(fact)
	}
	t.Cleanup(func() {
		if t.Failed() && testing.Verbose() {
			t.Log(story(end, log))
		}
	})
	if _, err := sim.Run(t.Context(), s.setup, s.arrivals); err != nil {
		t.Fatal(err)
	}
	return log, end
}

// story is a log as one would read it to understand a failure.
func story(st *state.State, log []events.Event) string {
	var text strings.Builder
	for _, fact := range log {
		var detail any
		switch data := fact.Data.(type) {
		case *events.JobAccepted:
			job, pool := st.Job(data.ID), data.Spec.Pools[0]
			detail = fmt.Sprint(job.Team, " ", pool.Size(), "x", pool.Resources.GPU, " time ", data.Spec.Time, " priority ", job.Priority(),
				" preemptible ", data.Spec.Preemptible, " grace ", job.Grace(), " ", data.Spec.Same)
		case *events.JobPlaced:
			var places []string
			for _, task := range data.Tasks {
				places = append(places, fmt.Sprint(task.Node, "*", len(task.GPUs)))
			}
			detail = places
		case *events.JobHeld:
			detail = fmt.Sprint(data.Nodes, " ", data.Start.Format(time.TimeOnly), data.Victims)
		case *events.JobWaiting:
			detail = data.Reason.Code
		case *events.JobPreempted:
			detail = data.By
		case *events.TeamChanged:
			detail = fmt.Sprint("quota ", data.Quota, " ceiling ", data.Ceiling)
		case *events.NodeReported:
			detail = len(data.GPUs)
		case *events.AttemptEnded:
			detail = data.Reason.Code
		default:
			continue
		}
		fmt.Fprintln(&text, fact.Time.Format(time.TimeOnly), fact.Subject, strings.TrimPrefix(fact.Type(), "berth."), detail)
	}
	return text.String()
}
