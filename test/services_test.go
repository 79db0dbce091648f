package test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestEachServiceCanRunInAProcessOfItsOwn(t *testing.T) {
	t.Parallel()
	for _, service := range []string{"intake", "probe", "matcher", "launcher", "gateway"} {
		t.Run(service, func(t *testing.T) {
			home := newHome(t, 2)
			home.Up("--fleet", "fleet.yaml", "--without", service)
			served := home.Serve(service)
			awaitNode(t, home, "node-2", events.Ready)
			equal(t, "output", sortedLines(home.OK("run", "--nodes", "2", "--command", "echo $NODE_RANK")), []string{"[0] 0", "[1] 1"})
			equal(t, "HTTP", get(t, home, "/v1/nodes").status, 200)
			equal(t, "a clean stop", served.Kill(syscall.SIGTERM).Code, 0)
		})
	}
}

func TestASubmitWhileIntakeIsAwayGivesOneJob(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", "fleet.yaml", "--without", "intake")
	// A frozen intake takes the first copies of the request and answers them late.
	intake := home.Serve("intake")
	intake.Signal(syscall.SIGSTOP)
	late := home.Start("submit", "--command", "echo late >> runs")
	late.AwaitOutput("waiting for intake")
	intake.Signal(syscall.SIGCONT)
	equal(t, "the exit code", late.Wait().Code, 0)

	intake.Kill(syscall.SIGKILL)
	unheard := home.Start("submit", "--command", "echo unheard >> runs")
	unheard.AwaitOutput("waiting for intake")
	home.Serve("intake")
	equal(t, "the exit code", unheard.Wait().Code, 0)

	var ids []string
	for _, job := range berthtest.JSON[[]events.Job](home, "jobs", "--all") {
		ids = append(ids, job.ID+"\n")
		home.OK("wait", job.ID)
	}
	equal(t, "the jobs", ids, []string{late.Stdout(), unheard.Stdout()})
	equal(t, "the runs", sortedLines(home.Read("runs")), []string{"late", "unheard"})
}

func TestASecondMatcherStandsByAndTakesOver(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", "fleet.yaml", "--without", "matcher")
	takeovers := func() int {
		return len(slices.DeleteFunc(home.Facts("--all"), func(fact events.Event) bool {
			return fact.Type() != events.TypeServiceStarted || fact.Subject != "matcher"
		}))
	}
	first, second := home.Serve("matcher"), home.Serve("matcher")
	home.OK("run", "--", "true")
	equal(t, "takeovers while the first lives", takeovers(), 1)
	first.Kill(syscall.SIGKILL)
	home.OK("run", "--", "true")
	equal(t, "takeovers after its death", takeovers(), 2)

	// One that was merely frozen wakes to find a job that it would place too.
	third := home.Serve("matcher")
	second.Signal(syscall.SIGSTOP)
	id := home.Submit("--gpu", "8", "--command", untilFile("release"))
	home.AwaitState(id, events.Running)
	second.Signal(syscall.SIGCONT)
	second.AwaitOutput("standing by")
	third.Kill(syscall.SIGKILL)
	home.Write("release", "")
	home.OK("run", "--gpu", "8", "--", "true")
	equal(t, "placements", countOf(home.Facts("--job", id), events.TypeJobPlaced), 1)
}

func TestRestartsOfTheLauncherStartNoTaskTwice(t *testing.T) {
	home := newHome(t, 2)
	home.Up("--fleet", "fleet.yaml", "--without", "launcher")
	launcher := home.Serve("launcher")
	var ids, starts []string
	// Each kill meets earlier jobs running or ended, and the newest somewhere in its launch.
	for round := range 4 {
		for _, rest := range []string{"true", untilFile("release")} {
			id := home.Submit("--nodes", "2", "--gpu", "1", "--command", "echo $BERTH_JOB_ID $NODE_RANK >> starts; "+rest)
			ids, starts = append(ids, id), append(starts, id+" 0", id+" 1")
		}
		launcher.Kill([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[round%2])
		launcher = home.Serve("launcher")
	}
	home.Write("release", "")
	wait := append([]string{"wait", "--json"}, ids...)
	ended := home.OK(wait...)

	launcher.Kill(syscall.SIGKILL)
	home.Serve("launcher")
	home.OK("run", "--nodes", "2", "--gpu", "8", "--", "true")
	equal(t, "the jobs after one more restart", home.OK(wait...), ended)
	equal(t, "starts", sortedLines(home.Read("starts")), slices.Sorted(slices.Values(starts)))
	for _, job := range berthtest.Decode[[]events.Job](t, ended) {
		endedAs(t, job, events.Succeeded, events.CodeCompleted, 1)
		facts := home.Facts("--job", job.ID)
		equal(t, "starts and ends in the log", []int{countOf(facts, events.TypeJobStarted), countOf(facts, events.TypeJobFinished)}, []int{1, 1})
		equal(t, "the last word", facts[len(facts)-1].Type(), events.TypeJobFinished)
	}
}

func TestAnAgentOffersItsMachine(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--without", "agent")
	contains(t, "no nodes", home.Exits(0, "nodes").Stderr, "berth agent")
	machine := berthtest.New(t)
	agent := machine.With(home.Credentials()...).Agent("--name", "gpu-7", "--label", "rack=r1")
	node := berthtest.JSON[[]events.NodeStatus](home, "nodes")[0]
	equal(t, "the node", []any{node.Name, node.Simulated, node.CPUMilli > 0, node.MemoryBytes > 0, node.DiskBytes > 0}, []any{"gpu-7", false, true, true, true})
	contains(t, "a name that is taken", home.Exits(1, "agent", "--name", "gpu-7").Stderr, "another agent")

	// From then on it has an account of its own, and needs no admin's credentials.
	agent.Kill(syscall.SIGKILL)
	machine.Agent("--name", "gpu-7", "--label", "rack=r2")
	contains(t, "the task's scratch folder", home.OK("run", "--node-label", "rack=r2", "--command", "realpath $BERTH_SCRATCH"), machine.Path)
}
