//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/backend/kubernetes/kubernetestest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func (l lab) expectRanOnce(id string, tasks int) {
	l.t.Helper()
	job := l.awaitEnd(id, events.CodeCompleted)
	if starts, output := l.Read(id+".starts"), l.OK("logs", "--rank", "0", id); len(job.Attempts) != 1 || starts != strings.Repeat("1\n", tasks) || output != "before\nafter\n" {
		l.t.Errorf("it had %d attempts, the starts %q and the output %q", len(job.Attempts), starts, output)
	}
}

func (l lab) awaitPods(id, what string, holds func(corev1.Pod) bool) {
	l.t.Helper()
	berthtest.Await(l.t, "the pods of "+id+" to "+what, func() bool {
		pods := l.kube.Pods(id)
		return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !holds(pod) })
	})
}

func isIn(health events.Health) func(events.NodeStatus) bool {
	return func(node events.NodeStatus) bool { return node.State == health }
}

func TestKubernetesOutages(t *testing.T) {
	l := newLab(t)
	l.kube.AddNodes(gfdNode("a", "NVIDIA-L4", 4), gfdNode("b", "NVIDIA-L4", 4))
	l.configure("", "timeouts: {unreachable: 2s, lost: 2s}")
	up := l.up()

	// While berth is down, one job ends, one passes its limit, and one runs on.
	ending, limited, extended := l.submit(held, "--nodes", "2"), l.submit(`trap 'exit 0' TERM; `+held, "--time", "1h"), l.submit(held, "--time", "1h")
	for _, id := range []string{ending, limited, extended} {
		l.awaitText("before", "logs", id)
	}
	timerLasts := func(id string, holds func(string) bool) {
		berthtest.Await(t, "the timer of "+id, func() bool {
			return holds(l.kube.Kubectl("get", "jobs", "--namespace", "berth", "--selector", "berth/job="+id, "--output", "jsonpath={.items[*].spec.activeDeadlineSeconds}"))
		})
	}
	l.OK("update", extended, "--time", "2d")
	timerLasts(extended, func(seconds string) bool { return strings.HasPrefix(seconds, "1728") })
	l.OK("update", limited, "--time", "15s")
	timerLasts(limited, func(seconds string) bool { return len(seconds) == 2 })
	up.Kill(syscall.SIGKILL)
	l.release(ending)
	l.awaitPods(ending, "succeed", func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	l.awaitPods(limited, "be stopped by their timer", func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && pod.Status.Phase != corev1.PodRunning
	})
	up = l.up()
	l.expectRanOnce(ending, 2)
	l.awaitEnd(limited, events.CodeTimeLimit)

	// The API server goes away for longer than a host may, and berth restarts meanwhile.
	l.kube.Interrupt()
	l.awaitNode("a", "be unreachable", isIn(events.Unreachable))
	up.AwaitOutput("the API server at " + l.kube.Server + " cannot be reached")
	expectOutput(t, l.Exits(1, "doctor").Stdout, l.kube.Server+" cannot be reached")
	queued := l.submit(held)
	up.Kill(syscall.SIGKILL)
	l.Up("--name", "host")
	l.OK("run", "--", "true")
	l.kube.Resume()
	l.awaitNode("a", "be ready", isIn(events.Ready))
	for _, id := range []string{extended, queued} {
		l.release(id)
		l.expectRanOnce(id, 1)
	}
	l.expectNothingLeft()
	l.expectCleanAudit()
}

func TestKubernetesRefusalsAndAutoscaling(t *testing.T) {
	l := newLab(t)
	l.kube.AddNodes(gfdNode("a", "NVIDIA-L4", 1), gfdNode("b", "NVIDIA-L4", 1), gfdNode("c", "NVIDIA-L4", 1))
	l.configure("start_timeout: 8s, autoscaled: [{name: big, labels: {pool: big}, max: 2, gpu: 'H100:8', cpu: 30, memory: 200GB, price: 10}]",
		"timeouts: {unreachable: 2s, lost: 2s, start: 2s}")
	up := l.up()

	l.step("a gang that cannot wholly start is rolled back and placed again", func(t *testing.T, l lab) {
		l.kube.Stall("a", true)
		id := l.submit(held, "--gpu", "L4", "--nodes", "2")
		job := l.AwaitState(id, events.Running)
		if first := job.Attempts[0].Reason; len(job.Attempts) != 2 || first.Code != events.CodeStartTimeout || first.Node != "a" || !strings.Contains(first.Message, "pulling") {
			t.Errorf("the attempts are %+v, and the first ended with %+v", job.Attempts, first)
		}
		l.release(id)
		l.awaitEnd(id, events.CodeCompleted)
		if l.Read(id+".starts") != "2\n2\n" {
			t.Errorf("tasks started in the attempts %q", l.Read(id+".starts"))
		}
		l.kube.Stall("a", false)
	})

	l.step("a task whose kubelet does not stop it is lost", func(t *testing.T, l lab) {
		id := l.submit(held, "--grace", "1s", "--requeue=false")
		node := l.AwaitState(id, events.Running).Attempts[0].Tasks[0].Node
		l.kube.Stall(node, true)
		l.kube.Send(http.MethodDelete, kubernetestest.PodPath(&l.kube.Pods(id)[0]), nil)
		l.awaitEnd(id, events.CodeNodeLost, "the kubelet of "+node)
		l.kube.Stall(node, false)
	})

	l.step("a missing permission is named, and the job waits for it", func(t *testing.T, l lab) {
		l.kube.Kubectl("delete", "rolebinding", "berth-jobs", "--namespace", "berth")
		l.awaitText("berth may not create, patch, delete pods", "doctor")
		l.Exits(1, "doctor")
		id := l.submit("true")
		l.awaitText(`cannot create resource "secrets"`, "status", id)
		l.kube.Kubectl("apply", "--validate=false", "-f", kubernetestest.Manifest("rbac.yaml"))
		l.awaitEnd(id, events.CodeCompleted)

		l.kube.Kubectl("delete", "clusterrolebinding", "berth-cluster")
		up.AwaitOutput(`cannot list resource \"nodes\"`)
		l.awaitNode("a", "be unreachable", isIn(events.Unreachable))
		l.kube.Kubectl("apply", "--validate=false", "-f", kubernetestest.Manifest("rbac.yaml"))
		l.awaitNode("a", "be ready", isIn(events.Ready))
	})

	l.step("a quota is named", func(t *testing.T, l lab) {
		l.kube.Kubectl("create", "quota", "small", "--namespace", "berth", "--hard", "pods=0")
		l.awaitText("exceeded quota", "doctor")
		l.awaitEnd(l.submit("true", "--requeue=false"), events.CodeLaunchFailed, "exceeded quota: small")
		l.kube.Kubectl("delete", "quota", "small", "--namespace", "berth")
	})

	l.step("a gang waits for nodes that do not exist yet", func(t *testing.T, l lab) {
		expectOutput(t, l.OK("doctor"), "0 of at most 2 nodes exist", "before a node has booted")
		l.Exits(3, "plan", "--image", "i", "--gpu", "H100:4", "--nodes", "3")
		id := l.submit(`echo "$BERTH_NODE $BERTH_NODE_ADDRS" >"rank-$NODE_RANK"; `+held, "--gpu", "H100:4", "--nodes", "2")
		l.awaitText("waiting for the autoscaler", "status", id)
		l.kube.AddNodes(gfdNode("big-1", "NVIDIA-H100-80GB-HBM3", 8, "pool=big"))
		berthtest.Await(t, "one pod to have an address", func() bool {
			return slices.ContainsFunc(l.kube.Pods(id), func(pod corev1.Pod) bool { return pod.Status.PodIP != "" })
		})
		if l.Exists(id + ".starts") {
			t.Error("a task started before its gang had nodes")
		}
		l.kube.AddNodes(gfdNode("big-2", "NVIDIA-H100-80GB-HBM3", 8, "pool=big"))
		l.AwaitState(id, events.Running)
		expectOutput(t, l.OK("plan", "--image", "i", "--gpu", "H100"), "it would wait", "lab/big allows 2 machines")
		pods := l.kube.Pods(id)
		l.release(id)
		l.expectRanOnce(id, 2)
		for rank, name := range []string{"rank-0", "rank-1"} {
			expectOutput(t, l.Read(name), pods[rank].Spec.NodeName+" "+pods[0].Status.PodIP+","+pods[1].Status.PodIP)
		}
		if listed := l.OK("nodes"); pods[0].Spec.NodeName == pods[1].Spec.NodeName || strings.Contains(listed, "big-1") {
			t.Errorf("the pods were on %s and %s, and the nodes are:\n%s", pods[0].Spec.NodeName, pods[1].Spec.NodeName, listed)
		}
	})

	// A backend that leaves the settings takes its nodes and offers with it.
	up.Kill(syscall.SIGTERM)
	l.Settings("timeouts: {unreachable: 2s}")
	l.up()
	berthtest.Await(t, "the nodes to go", func() bool { return len(berthtest.JSON[[]events.NodeStatus](l.Home, "nodes")) == 0 })
	l.Exits(3, "plan", "--image", "i", "--gpu", "H100")
	l.expectCleanAudit()
}
