package attempts_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

func (g *gang) quarantine(node, gpu string) {
	g.Apply("probe", events.Event{Team: events.FleetTeam, Subject: node, Data: &events.GPUQuarantined{Node: node, GPU: gpu, Reason: "XID 79"}})
}

func TestAQuarantineStopsOnlyTheGangOnThatGPU(t *testing.T) {
	for spec, end := range map[string]string{"{nodes: 2, resources: {gpu: 1}}": requeues, "{nodes: 2, resources: {gpu: 1}, requeue: false}": finishes} {
		g := running(t, spec)
		g.quarantine("node-2", "node-2-gpu1")
		g.expect("watch watch", "")
		g.quarantine("node-2", "node-2-gpu0")
		g.expect("stop stop", "attempt.stopping")
		g.see(stopped, 0, 1)
		g.expect("", end)
		g.expectOutcome("failed - gpu_fault: rank 1 on node-2 lost a GPU: node-2-gpu0 is quarantined: XID 79")
	}
}

func TestACrashIsLaidToAFaultThatIsHeardOfWhileTheGangStops(t *testing.T) {
	g := running(t, "{nodes: 3, resources: {gpu: 1}}")
	g.see(g.exit(1), 0)
	g.step()
	g.expectOutcome("failed 1 task_failed: rank 0 on node-1 exited with code 1")
	broken := stopped
	broken.GPUFault, broken.ExitCode = "node-2-gpu0: XID 79", new(0)
	g.see(broken, 1)
	g.expect("stop stop stop", "")
	g.takeOver()
	g.see(stopped, 2)
	g.expect("stop stop stop", "task.ended")
	g.see(broken, 1)
	g.expect("", requeues)
	g.expectOutcome("failed - gpu_fault: rank 1 on node-2 lost a GPU: node-2-gpu0: XID 79")
}

func TestACrashIsLaidToAHostThatTurnsOutToHaveDied(t *testing.T) {
	for want, die := range map[string]func(*gang){
		"node_lost: rank 1 on node-2 was lost: its node was silent for too long": func(g *gang) { g.SetHealth("node-2", events.Lost) },
		"task_lost: rank 1 on node-2 was lost: its supervisor died":              func(g *gang) { g.see(lost, 1) },
	} {
		g := running(t, "{nodes: 3}")
		g.see(g.exit(1), 0)
		g.step()
		die(g)
		g.expect("stop stop stop", "")
		g.takeOver()
		die(g)
		g.see(stopped, 2)
		g.expect("", requeues)
		g.expectOutcome("failed - " + want)
	}
}

// failLaunch has a new job of a user fail to start on node-1.
func (g *gang) failLaunch(user, spec string, code events.Code) {
	g.User = user
	g.job = g.Submit(spec)
	g.place()
	g.see(attempts.Observation{Phase: attempts.Gone, Failure: code, Detail: "no"}, 0)
	g.step()
	g.Advance(time.Minute)
}

func TestOnlyTheNodesOwnFailuresDrainIt(t *testing.T) {
	const plain, image = "{}", "{image: example/a}"
	g := running(t, plain)
	expect := func(when string, want bool) {
		t.Helper()
		if got := g.State.Node("node-1").Drained; got != want {
			t.Fatalf("%s, drained is %t", when, got)
		}
	}
	repeat := func(times int, user, spec string, code events.Code) {
		for range times {
			g.failLaunch(user, spec, code)
		}
	}
	for _, code := range []events.Code{events.CodeStartFailed, events.CodeImagePull, events.CodeGPUFault} {
		repeat(6, "user-a", plain, code)
	}
	repeat(6, "user-a", image, events.CodeLaunchFailed)
	expect("after failures that one user can cause", false)
	repeat(1, "user-b", image, events.CodeLaunchFailed)
	expect("once a second user's image fails too", true)

	g.Apply("intake", events.Event{Team: events.FleetTeam, Subject: "node-1", Data: &events.NodeResumed{Name: "node-1"}})
	repeat(4, "user-a", plain, events.CodeLaunchFailed)
	g.job = g.Submit(plain)
	g.place()
	g.startAll()
	repeat(4, "user-a", plain, events.CodeLaunchFailed)
	expect("with a start between the failures", false)
	repeat(1, "user-a", plain, events.CodeLaunchFailed)
	expect("after five in a row", true)
}
