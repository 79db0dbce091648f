package sim_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const (
	sampleFleet = "nodes: [{name: node, count: 2, cpu: 64, memory: 256GB, gpus: [{name: Tesla T4, count: 8}]}]"
	sampleLines = `{"at": 1.5, "duration": 60, "team": "team-a", "user": "user-a", "spec": {"name": "a", "resources": {"gpu": "T4:2"}}}

{"at": 0, "spec": {"name": "b"}}
`
	podsHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n"
	samplePods = podsHeader + "a,6000,1024,1,460,T4|P100,10,100,40\nb,6000,1024,2,1000,,20,50,\nc,500,1024,0,0,,30,,\n"

	phillyHeader = "timestamp,duration,num_gpus,gpu_time,cluster\n"
	samplePhilly = phillyHeader + "1970-01-01 00:01:00,66.0,1,66.0,11CB48\n1970-01-01T00:00:05Z,30,17,510,\n"

	nodesHeader = "sn,cpu_milli,memory_mib,gpu,model\n"
	sampleNodes = nodesHeader + "a,64000,262144,2,P100\nb,32000,65536,0,\n"
)

// describeArrival gives "AT+DURATION TEAM/USER NAME NODESxGPUS...".
func describeArrival(a sim.Arrival) string {
	text := fmt.Sprintf("%s+%s %s/%s %s", a.At.Sub(time.Unix(0, 0)), a.Duration, a.Team, a.User, a.Spec.Name)
	for _, pool := range jobspec.Normalize(a.Spec).Pools {
		if len(pool.Resources.GPU) > 0 {
			text += fmt.Sprintf(" %dx%s", pool.Size(), pool.Resources.GPU[0])
		}
	}
	return strings.Replace(text, "+"+sim.Forever.String(), "+forever", 1)
}

func TestEachFormatIsReadHoweverItWasSaved(t *testing.T) {
	for text, want := range map[string][]string{
		sampleLines:  {"1.5s+1m0s team-a/user-a a 1xT4:2", "0s+forever default/user b"},
		samplePods:   {"10s+1m0s default/user a 1xT4:0.46", "20s+30s default/user b 1x2", "30s+forever default/user c"},
		samplePhilly: {"1m0s+1m6s 11cb48/user line-2 1x1", "5s+30s default/user line-3 1x5 2x6"},
	} {
		forms := []string{text, "\xEF\xBB\xBF" + strings.ReplaceAll(text, "\n", "\r\n"), strings.TrimSpace(text)}
		if text != sampleLines {
			forms = append(forms, strings.ReplaceAll(text, ",", ";"), strings.ReplaceAll(text, ",", "\t"), strings.ReplaceAll(text, ",", ", ")+",,,\n")
		}
		for _, form := range forms {
			trace, err := sim.ReadTrace("jobs", []byte(form), 8)
			var got []string
			for _, arrival := range trace.Arrivals {
				got = append(got, describeArrival(arrival))
			}
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Errorf("%q: %v (-want +got):\n%s", form, err, diff)
			}
		}
	}
}

func TestAPodKeepsItsAmountsAndAlternatives(t *testing.T) {
	trace, err := sim.ReadTrace("pods", []byte(samplePods), 8)
	if err != nil {
		t.Fatal(err)
	}
	got := trace.Arrivals[0].Spec.Resources
	if *got.CPU != 6000 || got.Memory != events.GB || len(got.GPU) != 2 || got.GPU[1].String() != "P100:0.46" {
		t.Errorf("got %+v", got)
	}
}

func expectProblem(t *testing.T, input string, err error, want string) {
	t.Helper()
	if _, isProblem := errors.AsType[document.Problems](err); !isProblem || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("%q: got %v, want %s", input, err, want)
	}
}

func TestAMalformedLineGetsItsFileLineAndCause(t *testing.T) {
	log := sampleLog(t)
	after := fmt.Sprintf("f:%d: ", strings.Count(log, "\n")+1)
	for _, c := range [][2]string{
		{"", "f:1: there are no jobs"},
		{"[]", "f:1: this is a JSON array"},
		{"# jobs\n" + sampleLines, "f:1: neither JSON lines nor CSV has comments"},
		{"a,b\n1,2", "f:1: this is neither JSON lines nor a known trace"},
		{sampleLines + `{"at": 0, "spec": {`, "f:4: this is not valid JSON"},
		{sampleLines + `{"spec": {}}`, "f:4: at: it is missing"},
		{`{"at": -1, "spec": {}}`, "f:1: at: \"-1\" is not a number of seconds"},
		{`{"at": 0}`, "f:1: spec: it is missing"},
		{`{"at": 0, "length": 1, "spec": {}}`, "f:1: length: unknown key"},
		{`{"at": 0, "team": "fleet", "spec": {}}`, "f:1: team:"},
		{`{"at": 0, "spec": {"priority": 101}}`, "f:1: spec.priority:"},
		{"name,gpu_milli\n", "f:1: the header has no column cpu_milli"},
		{"num_gpus,timestamp,duration,Duration\n", "f:1: the header has the column \"duration\" twice"},
		{samplePods + "d,1,1", "f:5: this row has 3 fields"},
		{podsHeader + "\"d,1,1", "f:2: this is not valid CSV"},
		{podsHeader + "d,12.000,1,0,0,,0,1,", "f:2: cpu_milli: the point in 12.000 may mark thousands"},
		{podsHeader + "d,1,1,1.5,1000,,0,1,", "f:2: num_gpu: 1.5 is not a whole number"},
		{podsHeader + "d,1,1,2,500,,0,1,", "f:2: gpu_milli: 500 does not go with num_gpu 2"},
		{podsHeader + "d,1,1,0,500,,0,1,", "f:2: gpu_milli: 500 does not go with num_gpu 0"},
		{podsHeader + "d,1,1,1,500,T4|,0,1,", "f:2: gpu_spec:"},
		{podsHeader + "d,1,1,1,500,,9,1,", "f:2: deletion_time:"},
		{phillyHeader + "03/10/2017 14:05,1,1,1,a", "f:2: timestamp:"},
		{phillyHeader + "2017-10-03 14:05:00,NaN,1,1,a", "f:2: duration:"},
		{phillyHeader + "2017-10-03 14:05:00,1,0,1,a", "f:2: num_gpus:"},
		{phillyHeader + "2017-10-03 14:05:00,1,1,1,a b", "f:2: cluster:"},
		{"timestamp;duration;num_gpus\n2017-10-03 14:05:00;2.951;1", "f:2: duration: the point in 2.951 may mark thousands"},
		{log + log[:40], after + "this is not valid JSON"},
		{strings.Replace(log, `"nodes":1`, `"nodes":-1`, 1), "f:4: this event has a pool without nodes"},
		{strings.Replace(log, `"user-a"`, `"User A"`, 1), "f:4: this event names its team or user"},
		{log + sampleLines, after + "this is not an event"},
	} {
		_, err := sim.ReadTrace("f", []byte(c[0]), 8)
		expectProblem(t, c[0], err, c[1])
	}
}

func TestNodesAreReadFromTheAlibabaList(t *testing.T) {
	nodes, err := sim.ReadFleet("f.csv", []byte(sampleNodes))
	if err != nil || len(nodes) != 2 {
		t.Fatalf("got %+v, %v", nodes, err)
	}
	got := []any{nodes[0].Name, nodes[0].CPUMilli, nodes[0].MemoryBytes, len(nodes[0].GPUs), nodes[0].GPUs[1].Name, len(nodes[1].GPUs)}
	if diff := cmp.Diff([]any{"a", int64(64000), int64(256 << 30), 2, "P100", 0}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	for text, want := range map[string]string{
		nodesHeader:                "f.csv:1: there are no nodes",
		"Nodes\n" + sampleNodes:    "f.csv:1: the first line of a CSV of nodes must be the header",
		sampleNodes + "a,1,1,1,T4": "f.csv:4: sn:",
		sampleNodes + "c,1,1,1,":   "f.csv:4: model:",
	} {
		_, err := sim.ReadFleet("f.csv", []byte(text))
		expectProblem(t, text, err, want)
	}
}

// sampleLog has a job that ran for ten minutes, one that still runs after thirty, and one that was given up.
func sampleLog(t testing.TB) string {
	w := statetest.New(t, sampleFleet)
	w.Now = time.Unix(0, 0).UTC()
	w.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "team-a", Data: &events.TeamChanged{Team: events.Team{Name: "team-a", Weight: 3}}})
	done, running, givenUp := w.Submit("name: done"), w.Submit("name: running"), w.Submit("name: given-up")
	for _, job := range w.State.AllJobs()[:2] {
		tasks := []events.Task{{Pool: job.Spec.Pools[0].Name, Role: events.Worker, Rank: new(0), Node: "node-1"}}
		w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Backend: events.HostsBackend, Tasks: tasks}))
	}
	w.Start(done)
	w.Start(running)
	w.Advance(10 * time.Minute)
	w.Succeed(done)
	w.Advance(20 * time.Minute)
	w.Cancel(givenUp)
	w.Apply("intake", givenUp.Fact(&events.JobFinished{Outcome: givenUp.CancelledOutcome()}))
	var log strings.Builder
	for _, fact := range w.Log {
		if err := json.NewEncoder(&log).Encode(fact); err != nil {
			t.Fatal(err)
		}
	}
	return log.String()
}

func TestALogBringsItsJobsNodesAndTeams(t *testing.T) {
	trace, err := sim.ReadTrace("log", []byte(sampleLog(t)), 0)
	if err != nil || len(trace.Arrivals) != 3 {
		t.Fatalf("got %+v, %v", trace, err)
	}
	got := []any{len(trace.Nodes), trace.Teams, trace.Arrivals[2].CancelAt.Unix()}
	for _, arrival := range trace.Arrivals {
		got = append(got, describeArrival(arrival))
	}
	want := []any{
		2, []events.Team{{Name: "team-a", Weight: 3}}, int64(1800),
		"0s+10m0s team-a/user-a done", "0s+30m0s team-a/user-a running", "0s+30m0s team-a/user-a given-up",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestATrimmedLogBringsItsJobsButNoFleet(t *testing.T) {
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(sampleLog(t))), func(line string) bool { return strings.Contains(line, events.TypeNodeReported) })
	trace, err := sim.ReadTrace("log", []byte(strings.Join(lines, "")), 0)
	if err != nil || len(trace.Nodes) > 0 || len(trace.Arrivals) != 3 || describeArrival(trace.Arrivals[0]) != "0s+10m0s team-a/user-a done" {
		t.Errorf("got %+v, %v", trace, err)
	}
}

func TestFillCutsOrTopsUpToTheDemand(t *testing.T) {
	nodes := statetest.Nodes(t, sampleFleet)
	var jobs []sim.Arrival
	for i := range 12 {
		jobs = append(jobs, sim.Arrival{Duration: time.Hour, Spec: events.JobSpec{Name: fmt.Sprint(i), Resources: events.Resources{GPU: events.GPUChoices{{Count: 1}}}}})
	}
	order := func(percent int, seed int64) (names []string) {
		for _, job := range sim.Fill(jobs, nodes, percent, seed) {
			names = append(names, job.Spec.Name)
			if job.Duration != sim.Forever {
				t.Errorf("job %s ends", job.Spec.Name)
			}
		}
		return names
	}
	half, double := order(50, 1), order(200, 1)
	if len(half) != 8 || len(double) != 32 || !cmp.Equal(half, double[:8]) || cmp.Equal(half, order(50, 2)) {
		t.Errorf("got %v at 50%% and %v at 200%%", half, double)
	}
	if got := sim.Fill([]sim.Arrival{{}, {}}, nodes, 130, 1); len(got) != 2 {
		t.Errorf("two jobs without GPUs became %d", len(got))
	}
}

func expectLocated(t *testing.T, err error) {
	t.Helper()
	if problems, ok := errors.AsType[document.Problems](err); !ok || problems[0].Origin != "f" {
		t.Fatalf("the error does not name the file: %v", err)
	}
}

// FuzzReadTrace also plays what was read, since the readers alone stand between a file and the cores.
func FuzzReadTrace(f *testing.F) {
	for _, seed := range []string{sampleLines, sampleArrays, samplePods, samplePhilly, sampleLog(f)} {
		f.Add([]byte(seed))
	}
	nodes := statetest.Nodes(f, sampleFleet)
	f.Fuzz(func(t *testing.T, data []byte) {
		trace, err := sim.ReadTrace("f", data, 8)
		if err != nil {
			expectLocated(t, err)
			return
		}
		jobs := 0
		for _, arrival := range trace.Arrivals {
			jobs += arrival.Size()
		}
		if jobs > 1000 { // a few bytes can ask for a million, which only takes long
			return
		}
		result, err := sim.Run(t.Context(), sim.Setup{Nodes: nodes, Teams: trace.Teams, Settings: trace.Settings}, trace.Arrivals)
		if err != nil {
			t.Fatal(err)
		}
		if result.Started+result.Dropped+result.Unplaced+result.Rejected != jobs {
			t.Errorf("%d jobs became %+v", jobs, result)
		}
		if err := result.WriteHTML(io.Discard, "f"); err != nil {
			t.Error(err)
		}
	})
}

func FuzzReadFleet(f *testing.F) {
	f.Add([]byte(sampleNodes))
	f.Add([]byte(sampleFleet))
	f.Fuzz(func(t *testing.T, data []byte) {
		if nodes, err := sim.ReadFleet("f", data); err != nil {
			expectLocated(t, err)
		} else if len(nodes) == 0 {
			t.Error("there are no nodes and no error")
		}
	})
}
