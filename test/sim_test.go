package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/pkg/events"
)

// queueOfThree has a gang that must wait for the first job, and a short job that fits beside that.
const queueOfThree = `{"at": 0, "duration": 1000, "spec": {"name": "first", "resources": {"gpu": 8}, "time": "20m"}}
{"at": 10, "duration": 500, "spec": {"name": "gang", "nodes": 2, "resources": {"gpu": 8}}}
{"at": 20, "duration": 100, "team": "team-b", "spec": {"name": "short", "resources": {"gpu": 4}, "time": "5m"}}
`

func simulate(home *berthtest.Home, args ...string) sim.Result {
	return berthtest.JSON[sim.Result](home, append([]string{"sim"}, args...)...)
}

func TestSimPlaysJSONLinesUnderEachPolicy(t *testing.T) {
	home := newHome(t, 2).Reading(queueOfThree)
	input := []string{"--fleet", "fleet.yaml", "--jobs", "-"}
	for policy, shortWaits := range map[string]float64{"berth": 0, "best-fit": 0, "greedy": 0, "fifo": 1480} {
		result := simulate(home, append(input, "--policy", policy)...)
		equal(t, policy, []any{result.Policy, result.Started, result.GangWaits.Max, result.ByTeam[1].Max}, []any{policy, 3, 990.0, shortWaits})
	}
	dropping := simulate(home, append(input, "--drop-unplaced")...)
	equal(t, "started and dropped", []int{dropping.Started, dropping.Dropped}, []int{2, 1})

	contains(t, "the text", home.OK(append([]string{"sim", "--events", "out.jsonl"}, input...)...), "2 nodes, 16 GPUs", "team-b", "16m30s")
	facts := berthtest.DecodeLines[events.Event](t, home.Read("out.jsonl"))
	equal(t, "placed and finished", []int{countOf(facts, events.TypeJobPlaced), countOf(facts, events.TypeJobFinished)}, []int{3, 3})
	equal(t, "a second run", home.OK(append([]string{"sim", "--events", "-"}, input...)...), home.Read("out.jsonl"))
	equal(t, "its own events replayed", home.OK("sim", "--json", "--jobs", "out.jsonl"), home.OK(append([]string{"sim", "--json"}, input...)...))
}

func TestSimFillsAFleetFromTheAlibabaFormat(t *testing.T) {
	home := newHome(t, 1)
	home.Write("nodes.csv", "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,8,T4\nb,64000,262144,2,G2\nc,32000,65536,0,\n")
	home.Write("pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np0,100,1024,1,500,\np1,100,1024,1,500,T4|G2|T4\n")
	result := simulate(home, "--fleet", "nodes.csv", "--jobs", "pods.csv", "--fill", "130", "--report", "report.html")
	equal(t, "the result", []any{result.Jobs, result.Started, result.Dropped, result.ByDemand[100]}, []any{26, 20, 6, 100.0})
	contains(t, "the report", home.Read("report.html"), "perfect packing", "100.00% allocated")
	lacks(t, "the report", home.Read("report.html"), "Waits", "NaN")
}

func TestSimReportsAreSelfContainedAndEscaped(t *testing.T) {
	home := newHome(t, 2)
	jobs := home.Write("<img src=x>.jsonl", queueOfThree+`{"at": 30, "spec": {"after": ["<script>alert(1)</script>"]}}`)
	home.OK("sim", "--fleet", "fleet.yaml", "--jobs", jobs, "--report", "report.html")
	report := home.Read("report.html")
	contains(t, "the report", report, "<svg", "team-b", "&lt;img", "&lt;script")
	lacks(t, "the report", report, "<img", "<script", "<link", "url(", "http", "NaN", "Inf")
}

func TestSimRefusesBadInputWithItsPlace(t *testing.T) {
	home := newHome(t, 1)
	home.Write("jobs.jsonl", queueOfThree)
	home.Write("bad.jsonl", queueOfThree+"\n"+`{"duration": 5, "spec": {}}`)
	home.Write("bad.csv", "timestamp,duration,num_gpus\n2017-10-03 14:05:00,long,1\n")
	home.Write("teams.yaml", "teams:\n  - {name: vision, weight: 0}\n")
	for flags, cause := range map[string]string{
		"--jobs bad.jsonl":       "bad.jsonl:5: at: it is missing",
		"--jobs bad.csv":         "bad.csv:2: duration",
		"--jobs absent":          "cannot read",
		"--teams teams.yaml":     "teams.yaml:2: teams[0].weight",
		"--add-fleet fleet.yaml": "two nodes are called node-1",
		"--events jobs.jsonl":    "would be overwritten",
		"--report absent/r.html": "cannot write",
		"--policy best":          "best-fit",
		"--fill -1":              "out of range",
		"--seed 1":               "--fill",
		"--fleet=":               "--fleet",
	} {
		refused := home.Exits(2, strings.Fields("sim --fleet fleet.yaml --jobs jobs.jsonl "+flags)...)
		contains(t, flags, refused.Stderr, cause)
		equal(t, flags, refused.Stdout, "")
	}
	equal(t, "the input", home.Read("jobs.jsonl"), queueOfThree)
}

func TestSimReplaysARealLogWithOtherNodesAndTeams(t *testing.T) {
	home := newStack(t, 1)
	home.OK("team", "set", "default", "--max-priority", "70", "--ceiling", "H100=16")
	home.Reading("value").OK("secret", "set", "TOKEN")
	first := home.AwaitState(home.Submit("--gpu", "8", "--secret", "TOKEN", "--priority", "70", "--command", untilFile("release")), events.Running)
	second := home.Submit("--gpu", "8", "--command", "exit 3")
	home.OK("submit", "--array", "0-1%1", "--tag", "sweep", "--after", first.ID, "--", "true")
	orphan := home.Submit("--after", second, "--", "true")
	home.OK("cancel", home.Submit("--after", first.ID, "--", "true"))
	home.Exits(3, "submit", "--gpu", "A100", "--", "true")
	home.Write("release", "")
	home.OK("wait", "--tag", "sweep")
	home.Exits(125, "wait", orphan)
	home.Write("log.jsonl", home.OK("events", "--all"))

	gpuWait := func(result sim.Result) float64 { return result.BySize[len(result.BySize)-1].Max }
	asItWas := simulate(home, "--jobs", "log.jsonl")
	equal(t, "as it was", []int{asItWas.GPUs, asItWas.Jobs, asItWas.Started, asItWas.Rejected}, []int{8, 6, 4, 0})
	more := []string{"--jobs", "log.jsonl", "--add-fleet", home.Write("more.yaml", fleetOf("more", 1))}
	roomy := simulate(home, more...)
	capped := simulate(home, append(more, "--teams", home.Write("teams.yaml", "teams: [{name: default, ceiling: {H100: 8}}]"))...)
	equal(t, "whether the second job waits", []bool{gpuWait(asItWas) > 0, gpuWait(roomy) > 0, gpuWait(capped) > 0}, []bool{true, false, true})
	slip := home.Exits(0, "sim", "--jobs", "log.jsonl", "--teams", home.Write("slip.yaml", "teams: [{name: other, weight: 2}]"))
	contains(t, "a team without jobs", slip.Stderr, "warning", "other")
}

func TestSimReplaysEachMemberOfALogWithRerunsPausesAndRequeues(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "grid", "--array", "0-3%2", "--paused", "--command", "test -e mended || test $BERTH_ARRAY_INDEX != 2")
	home.OK("submit", "--name", "each", "--array", "0-3", "--after-each", "grid", "--", "true")
	home.OK("submit", "--name", "alarm", "--after-failure", "grid", "--", "true")
	home.OK("submit", "--name", "unwanted", "--sweep", "LR=1,2", "--paused", "--", "true")
	home.OK("cancel", "unwanted[0]")
	home.OK("resume", "grid")
	home.OK("wait", home.Submit("--after-any", "grid", "--after-any", "each", "--after", "alarm", "--", "true"))
	home.Write("mended", "")
	home.OK("rerun", "grid", "--failed")
	last := home.AwaitState(home.Submit("--after", "grid", "--command", untilFile("release")), events.Running)
	home.OK("requeue", last.ID)
	home.Write("release", "")
	home.OK("wait", last.ID)
	home.Write("log.jsonl", home.OK("events", "--all"))

	// each[2] fails with grid[2], and unwanted[1] stays paused.
	result := simulate(home, "--jobs", "log.jsonl")
	got := []int{result.Jobs, result.Started, result.Dropped, result.Unplaced, result.Rejected, result.Evictions}
	equal(t, "jobs, started, dropped, unplaced, rejected and evictions", got, []int{14, 11, 1, 2, 0, 0})
}

func TestTheExamplesInSimsHelpWork(t *testing.T) {
	home := newStack(t, 1)
	home.OK("run", "--gpu", "1", "--", "true")
	if err := os.CopyFS(filepath.Join(home.Work, "examples"), os.DirFS(filepath.Join(berthtest.Repository, "examples"))); err != nil {
		t.Fatal(err)
	}
	examples := 0
	for line := range strings.Lines(home.OK("sim", "--help")) {
		if strings.HasPrefix(line, "  berth ") && strings.Contains(line, "examples/") {
			examples++
			contains(t, line, bash(home, line), "allocation")
		}
	}
	equal(t, "examples", examples, 2)
	result := simulate(home, "--fleet", "examples/fleet.yaml", "--jobs", "examples/sim/jobs.jsonl", "--teams", "examples/sim/teams.yaml")
	equal(t, "with the example's teams, all start", result.Started, result.Jobs)
}
