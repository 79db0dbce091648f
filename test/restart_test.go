package test

import (
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// forEachVictim runs a test twice: once killing all of berth up, and once an agent of its own.
// start starts the victim.
func forEachVictim(t *testing.T, test func(t *testing.T, home *berthtest.Home, start func() *berthtest.Process)) {
	t.Parallel()
	t.Run("up", func(t *testing.T) {
		home := newHome(t, 1)
		test(t, home, func() *berthtest.Process { return home.Up("--fleet", "fleet.yaml") })
	})
	t.Run("agent", func(t *testing.T) {
		home := newHome(t, 1)
		home.Up("--without", "agent")
		test(t, home, func() *berthtest.Process { return startAgent(home, "node") })
	})
}

func TestARunningTaskIsAdoptedAfterAKill(t *testing.T) {
	forEachVictim(t, func(t *testing.T, home *berthtest.Home, start func() *berthtest.Process) {
		victim := start()
		run := home.Start("run", "--name", "long", "--gpu", "8", "--command",
			"echo before; "+untilFile("down")+"; echo during; touch printed; "+untilFile("back")+"; echo after; exit 7")
		run.AwaitOutput("before")
		follower := home.Start("logs", "--follow", "long")
		follower.AwaitOutput("before")
		victim.Kill(syscall.SIGKILL)
		home.Write("down", "")
		home.AwaitFile("printed")

		start()
		equal(t, "free GPUs", freeGPUs(home), 0)
		run.AwaitOutput("during")
		home.Write("back", "")
		ran, followed := run.Wait(), follower.Wait()
		const output = "before\nduring\nafter\n"
		equal(t, "run", []any{ran.Code, ran.Stdout}, []any{7, output})
		equal(t, "logs --follow", []any{followed.Code, followed.Stdout}, []any{0, output})
		endedAs(t, home.Job("long"), events.Failed, events.CodeTaskFailed, 1)
	})
}

func TestTasksThatEndWhileBerthIsDownKeepTheirResults(t *testing.T) {
	forEachVictim(t, func(t *testing.T, home *berthtest.Home, start func() *berthtest.Process) {
		victim := start()
		ending := home.Submit("--command", saveNumber("$$", "ending")+"; echo before; "+untilFile("down")+"; seq 100000; exit 7")
		tasks := []int{awaitNumber(t, home, "ending")}
		limited := home.Submit("--time", "3s", "--command", "trap 'echo stopped; exit 0' TERM; "+saveNumber("$$", "limited")+"; "+idle)
		tasks = append(tasks, awaitNumber(t, home, "limited"))
		victim.Kill(syscall.SIGKILL)
		home.Write("down", "")
		for _, pid := range tasks {
			awaitDeath(t, pid)
		}

		start()
		home.Exits(7, "wait", ending)
		sameBytes(t, "the output", home.OK("logs", ending), "before\n"+bash(home, "seq 100000"))
		home.Exits(125, "wait", limited)
		endedAs(t, home.Job(limited), events.Failed, events.CodeTimeLimit, 1)
		equal(t, "the output", home.OK("logs", limited), "stopped\n")
	})
}

func TestAnAdoptedTaskCanBeCancelled(t *testing.T) {
	forEachVictim(t, func(t *testing.T, home *berthtest.Home, start func() *berthtest.Process) {
		victim := start()
		id := home.Submit("--command", saveNumber("$$", "pid")+"; exec sleep 600")
		task := awaitNumber(t, home, "pid")
		equal(t, "a clean stop", victim.Kill(syscall.SIGTERM).Code, 0)
		start()
		equal(t, "the task lives", berthtest.Alive(task), true)
		home.OK("cancel", id)
		home.AwaitState(id, events.Cancelled)
		equal(t, "the task lives", berthtest.Alive(task), false)
	})
}

func TestWaitAndTheQueueRideOutAKill(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	before := home.Config()
	home.AwaitState(home.Submit("--gpu", "8", "--command", untilFile("release")), events.Running)
	submit := []string{"--key", "queued", "--gpu", "8", "--command", "echo $COLOUR; exit 5"}
	queued := home.With("COLOUR=red").Submit(submit...)
	// Only a gateway that is away makes wait say that it has connected.
	up.Kill(syscall.SIGKILL)
	up = home.Up("--fleet", "fleet.yaml", "--without", "gateway")
	waiter := home.Start("wait", queued)
	waiter.AwaitOutput("waiting for the gateway")
	up.Kill(syscall.SIGKILL)

	home.Up("--fleet", "fleet.yaml")
	equal(t, "addresses and credentials", home.Config(), before)
	equal(t, "the key's job", home.Submit(submit...), queued)
	home.Write("release", "")
	equal(t, "wait", waiter.Wait().Code, 5)
	equal(t, "the inherited variable", home.OK("logs", queued), "red\n")
}

func TestWaitingAndFollowingOutlastTheClientsPatience(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", "fleet.yaml", "--without", "gateway")
	id := home.Submit("--", "echo", "done")
	berth, noticed, ended := home.Client(), make(chan string, 10), make(chan error, 2)
	berth.Patience, berth.Waiting = 0, func(service string) { noticed <- service }
	go func() {
		_, err := berth.Wait(t.Context(), id)
		ended <- err
	}()
	var output string
	go func() {
		ended <- berth.Output(t.Context(), id, client.OutputOptions{Follow: true}, func(printed client.Printed) error {
			output += string(printed.Data)
			return nil
		})
	}()
	for range 2 {
		select {
		case <-noticed:
		case err := <-ended:
			t.Fatalf("a call gave up: %v", err)
		}
	}
	home.Serve("gateway", "--http", "127.0.0.1:0")
	equal(t, "the errors", []error{<-ended, <-ended}, []error{nil, nil})
	equal(t, "the output", output, "done\n")
}

func TestARestartWithAnotherFleetOffersOnlyThat(t *testing.T) {
	home := newHome(t, 2)
	up := home.Up("--fleet", "fleet.yaml")
	home.OK("run", "--name", "earlier", "--nodes", "2", "--", "echo", "kept")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", home.Write("other.yaml", "nodes: [{name: other, gpus: [{name: NVIDIA L4, count: 1}], cpu: 8, memory: 32GB}]"))
	equal(t, "the nodes", nodeStates(home), map[string]events.Health{"other": events.Ready})
	home.Exits(3, "submit", "--gpu", "H100", "--", "true")
	equal(t, "the new GPU", home.OK("run", "--gpu", "1", "--command", "echo $BERTH_GPU_IDS"), "other-gpu0\n")
	equal(t, "the earlier job", home.OK("logs", "earlier", "--rank", "1"), "kept\n")
}

func TestAJobOnARenamedNodeIsGoneBeforeItRunsAgain(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	// The first attempt outlasts the back-off, so the second is placed while it still runs.
	id := home.Submit("--grace", "1m", "--command",
		`if [ $BERTH_ATTEMPT = 1 ]; then trap '' TERM; touch started; `+untilFile("release")+`; touch gone; else test -e gone; fi`)
	home.AwaitFile("started")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", home.Write("other.yaml", fleetOf("other", 1)))
	home.AwaitJob(id, "a second attempt", func(job events.Job) bool { return len(job.Attempts) == 2 })
	equal(t, "the state meanwhile", home.Job(id).State, events.Starting)
	home.Write("release", "")
	home.OK("wait", id)
}

func TestAnUnreachableNodeKeepsItsJobAndTakesNoMore(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("timeouts: {unreachable: 2s, lost: 10m}")
	home.Up("--without", "agent")
	agent := startAgent(home, "node")
	running := home.Submit("--command", "echo started >> starts; "+untilFile("release"))
	home.AwaitState(running, events.Running)
	agent.Signal(syscall.SIGSTOP)
	awaitNode(t, home, "node-1", events.Unreachable)
	contains(t, "status", home.OK("status", running), "running", "unreachable")
	equal(t, "free GPUs", freeGPUs(home), 0)
	queued := home.Submit("--", "true")
	equal(t, "why", berthtest.JSON[events.Plan](home, "why", queued).Verdict, events.Later)

	agent.Signal(syscall.SIGCONT)
	home.Write("release", "")
	home.OK("wait", running, queued)
	endedAs(t, home.Job(running), events.Succeeded, events.CodeCompleted, 1)
	equal(t, "starts", home.Read("starts"), "started\n")
}

func TestALostNodesJobMovesOnAtNoCostInRetries(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("timeouts: {unreachable: 2s, lost: 5s}")
	home.Up("--without", "agent")
	agent := startAgent(home, "first")
	// Its one retry is left for the failure of the second attempt.
	moving := home.Submit("--gpu", "4", "--retries", "1", "--command",
		"case $BERTH_ATTEMPT in 1) "+saveNumber("$$", "moving")+"; exec sleep 600;; 2) exit 1;; esac")
	pinned := home.Submit("--gpu", "4", "--requeue=false", "--command", saveNumber("$$", "pinned")+"; exec sleep 600")
	stale := []int{awaitNumber(t, home, "moving"), awaitNumber(t, home, "pinned")}
	agent.Kill(syscall.SIGKILL)
	spare := startAgent(home, "spare")

	home.OK("wait", moving)
	job := home.Job(moving)
	endedAs(t, job, events.Succeeded, events.CodeCompleted, 3)
	equal(t, "the first attempt", job.Attempts[0].Reason.Code, events.CodeNodeLost)
	home.Exits(125, "wait", pinned)
	endedAs(t, home.Job(pinned), events.Failed, events.CodeNodeLost, 1)
	equal(t, "the node", nodeStates(home)["first-1"], events.Lost)

	// The node's GPUs go to a new job only once the stale tasks are gone.
	spare.Kill(syscall.SIGTERM)
	awaitNode(t, home, "spare-1", events.Lost)
	equal(t, "the stale tasks live", []bool{berthtest.Alive(stale[0]), berthtest.Alive(stale[1])}, []bool{true, true})
	next := home.Submit("--gpu", "8", "--command", "[ ! -e /proc/$(<moving) ] && [ ! -e /proc/$(<pinned) ]")
	startAgent(home, "first")
	home.OK("wait", next)
	endedAs(t, home.Job(pinned), events.Failed, events.CodeNodeLost, 1)
}
