//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/kubernetes/kubernetestest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// lab is a home whose settings have one backend, a real control plane, under the role of deploy/kubernetes.
type lab struct {
	*berthtest.Home
	t    *testing.T
	kube *kubernetestest.Cluster
}

func newLab(t *testing.T) lab { return lab{berthtest.New(t), t, kubernetestest.Start(t)} }

// configure takes more keys for the backend, and then more settings.
func (l lab) configure(keys, settings string) {
	l.Settings(fmt.Sprintf("host_mounts: [{path: /srv}]\nbackends:\n  - {name: lab, kind: kubernetes, kubeconfig: %q, %s}\n%s", l.kube.Kubeconfig, keys, settings))
}

func (l lab) up() *berthtest.Process { return l.Up("--without", "agent") }

func (l lab) step(name string, run func(*testing.T, lab)) {
	l.t.Run(name, func(t *testing.T) {
		within := lab{l.For(t), t, l.kube}
		run(t, within)
		within.expectNothingLeft()
	})
}

func (l lab) expectNothingLeft() {
	l.t.Helper()
	berthtest.Await(l.t, "berth's objects to be removed", func() bool { return len(l.kube.Remains()) == 0 })
}

// submit runs a script in the home's working folder, which the played kubelet's processes can see.
func (l lab) submit(script string, flags ...string) string {
	l.t.Helper()
	return l.Submit(append([]string{"--image", "example/any", "--env", "WORK=" + l.Work, "--command", `cd "$WORK"; ` + script}, flags...)...)
}

// held is a script that notes its start, and then waits for release.
const held = `echo "$BERTH_ATTEMPT" >>"$BERTH_JOB_ID.starts"; echo before; until [ -e "$BERTH_JOB_ID.release" ]; do sleep 0.1; done; echo after`

func (l lab) release(id string) { l.Write(id+".release", "") }

func (l lab) awaitEnd(id string, code events.Code, mentions ...string) events.Job {
	l.t.Helper()
	job := l.AwaitJob(id, "end", func(job events.Job) bool { return job.State.Final() })
	if job.Reason.Code != code {
		l.t.Errorf("the job ended with %+v, want %s", job.Reason, code)
	}
	expectOutput(l.t, job.Reason.Message, mentions...)
	return job
}

func (l lab) awaitNode(name, what string, holds func(events.NodeStatus) bool) {
	l.t.Helper()
	berthtest.Await(l.t, name+" to "+what, func() bool {
		return slices.ContainsFunc(berthtest.JSON[[]events.NodeStatus](l.Home, "nodes"), func(node events.NodeStatus) bool { return node.Name == name && holds(node) })
	})
}

func (l lab) awaitText(text string, args ...string) {
	l.t.Helper()
	berthtest.Await(l.t, fmt.Sprintf("berth %s to say %q", strings.Join(args, " "), text), func() bool { return strings.Contains(l.Run(args...).Stdout, text) })
}

func (l lab) expectCleanAudit() {
	l.t.Helper()
	if report := audit.Check(l.Facts("--all")); len(report.Faults) > 0 {
		l.t.Errorf("the audit gave %+v", report)
	}
}

func (l lab) addForeignPod(name, node, containers string) {
	l.kube.Send(http.MethodPost, "/api/v1/namespaces/berth/pods", fmt.Sprintf("{metadata: {name: %s}, spec: {nodeName: %s, terminationGracePeriodSeconds: 1, %s}}", name, node, containers))
}

func gfdNode(name, product string, count int, more ...string) *corev1.Node {
	labels := map[string]string{"nvidia.com/gpu.product": product, "nvidia.com/cuda.runtime-version.major": "12", "nvidia.com/cuda.runtime-version.minor": "8"}
	for _, label := range more {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	return kubernetestest.NewNode(name, labels, fmt.Sprint("nvidia.com/gpu=", count))
}

func tainted(node *corev1.Node, key string) *corev1.Node {
	node.Spec.Taints = []corev1.Taint{{Key: key, Value: "yes", Effect: corev1.TaintEffectNoSchedule}}
	return node
}

func TestKubernetesMixedCluster(t *testing.T) {
	l := newLab(t)
	notReady, cordoned := gfdNode("l4-down", "NVIDIA-L4", 1), gfdNode("l4-cordoned", "NVIDIA-L4", 1)
	notReady.Status.Conditions[0].Status, cordoned.Spec.Unschedulable = corev1.ConditionFalse, true
	l.kube.AddNodes(
		gfdNode("gfd", "NVIDIA-H100-80GB-HBM3", 8, "nvidia.com/gpu.memory=81559"),
		kubernetestest.NewNode("gke", map[string]string{"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}, "nvidia.com/gpu=8"),
		kubernetestest.NewNode("karpenter", map[string]string{"karpenter.k8s.aws/instance-gpu-name": "h100", "karpenter.k8s.aws/instance-gpu-memory": "81920"}, "nvidia.com/gpu=8"),
		gfdNode("sliced", "Tesla-T4-SHARED", 4, "nvidia.com/gpu.count=1", "nvidia.com/gpu.replicas=4", "nvidia.com/gpu.memory=15360"),
		notReady, cordoned, tainted(gfdNode("l4-theirs", "NVIDIA-L4", 1), "dedicated"), tainted(gfdNode("l4-usual", "NVIDIA-L4", 1), "nvidia.com/gpu"),
		kubernetestest.NewNode("dra", nil),
	)
	l.kube.Send(http.MethodPost, "/apis/resource.k8s.io/v1/resourceslices",
		"{metadata: {name: dra}, spec: {driver: gpu.nvidia.com, nodeName: dra, pool: {name: dra, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}]}}")
	l.kube.Kubectl("create", "namespace", "vision")
	l.kube.Kubectl("create", "rolebinding", "berth-jobs", "--namespace", "vision", "--clusterrole", "berth-jobs", "--serviceaccount", "berth-system:berth")
	l.kube.AddServiceAccount("vision", "trainer")
	l.Write(l.Path+"/pod.yaml", "{metadata: {labels: {cost-centre: research}}, spec: {containers: [{name: task, env: [{name: SITE, value: lab}]}]}}")
	l.configure("pod_template: pod.yaml, teams: {default: {namespace: vision, service_account: trainer}}", "volumes: {data: {lab: {path: /srv/data}}}")
	l.up()

	l.step("doctor names each format and each exclusion", func(t *testing.T, l lab) {
		var lines []string
		for _, finding := range berthtest.JSON[backend.Findings](l.Home, "doctor") {
			lines = append(lines, fmt.Sprintf("%s %s [%s] %s", finding.Severity, finding.Subject, finding.Format, finding.Message))
		}
		expectOutput(t, strings.Join(lines, "\n"), "ok gfd [gfd] 8 H100-80GB, from gfd labels, CUDA 12.8", "ok gke [gke] 8 H100", "ok karpenter [karpenter] 8 H100",
			"4 T4-SHARED", "since it is NotReady", "since it is cordoned", "the taint dedicated=yes:NoSchedule", "ok l4-usual", "warning dra [] its GPUs are left out: they are handed out through DRA",
			"ok vision [] it admits a pod with the service account trainer")
	})

	l.step("a gang meets on nodes in three label formats", func(t *testing.T, l lab) {
		l.Reading("hunter2").OK("secret", "set", "TOKEN")
		const script = `
import os, socket, time
env = os.environ
chief = (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
if env["NODE_RANK"] == "0":
    server = socket.create_server(chief)
    print("heard", sorted(server.accept()[0].makefile().read() for _ in range(2)), env["TOKEN"], env["SITE"])
else:
    while (call := socket.socket()).connect_ex(chief) != 0:
        time.sleep(0.05)
    call.sendall(env["NODE_RANK"].encode())
`
		output := l.OK("run", "--name", "three", "--image", "example/any", "--nodes", "3", "--gpu", "H100:8", "--min-vram", "80GB", "--secret", "TOKEN", "--", need(t, "python3"), "-c", script)
		expectOutput(t, output, "heard ['1', '2'] hunter2 lab")
		var used []string
		for _, task := range l.Job("three").Attempts[0].Tasks {
			used = append(used, task.Node)
		}
		slices.Sort(used)
		if !slices.Equal(used, []string{"gfd", "gke", "karpenter"}) {
			t.Errorf("it ran on %q", used)
		}
	})

	l.step("time-sliced slots are not GPUs unless asked for", func(t *testing.T, l lab) {
		expectOutput(t, l.Exits(3, "plan", "--image", "i", "--gpu", "T4:2").Stdout, "no whole card to hand out, only T4-SHARED")
		l.Exits(3, "plan", "--image", "i", "--gpu", "T4-SHARED", "--min-vram", "1GB")
		l.awaitEnd(l.submit("true", "--gpu", "T4-SHARED:2"), events.CodeCompleted)
	})

	l.step("only the node with the usual taint is eligible", func(t *testing.T, l lab) {
		if node := l.awaitEnd(l.submit("true", "--gpu", "L4"), events.CodeCompleted).Attempts[0].Tasks[0].Node; node != "l4-usual" {
			t.Errorf("it ran on %s", node)
		}
		for node, why := range map[string]string{"l4-down": "NotReady", "l4-cordoned": "cordoned", "l4-theirs": "taint dedicated=yes"} {
			expectOutput(t, l.OK("plan", "--image", "i", "--gpu", "L4", "--node-label", corev1.LabelHostname+"="+node), node, why)
		}
	})

	l.step("a pod has what its job booked, and a roomy shm", func(t *testing.T, l lab) {
		id := l.submit(held, "--gpu", "H100:4", "--disk", "100GB", "--secret", "TOKEN", "-f", l.Write("job.yaml", "{mounts: [{volume: data, target: /data}], kubernetes: {annotations: {note: hello}}}"))
		l.AwaitState(id, events.Running)
		pod := l.kube.Pods(id)[0]
		text := l.kube.Kubectl("get", "pod", pod.Name, "--namespace", "vision", "--output", "yaml")
		expectOutput(t, text, "medium: Memory\n      sizeLimit: 128Gi", "mountPath: /dev/shm", `nvidia.com/gpu: "4"`, "ephemeral-storage: 100Gi",
			"path: /srv/data", "note: hello", "cost-centre: research", "serviceAccountName: trainer")
		if strings.Contains(text, "hunter2") {
			t.Error("the secret is in the pod")
		}
		l.release(id)
		l.awaitEnd(id, events.CodeCompleted)
	})

	l.step("other people's pods take room", func(t *testing.T, l lab) {
		onGFD := []string{"--node-label", corev1.LabelHostname + "=gfd"}
		mine := l.submit(held, append(onGFD, "--gpu", "H100:2")...)
		l.AwaitState(mine, events.Running)
		l.addForeignPod("theirs", "gfd", "containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 3, cpu: 20}}}]")
		l.awaitNode("gfd", "have three GPUs free", func(node events.NodeStatus) bool {
			count := map[events.GPUState]int{}
			for _, gpu := range node.GPUs {
				count[gpu.State]++
			}
			return count[events.GPUUsed] == 2 && count[events.GPUBusyOutside] == 3 && count[events.GPUFree] == 3 && node.Outside.CPUMilli == 20000
		})
		waiting := l.submit("true", append(onGFD, "--gpu", "H100:4")...)
		l.awaitText("queued", "why", waiting)
		l.kube.Send(http.MethodDelete, "/api/v1/namespaces/berth/pods/theirs", nil)
		l.awaitEnd(waiting, events.CodeCompleted)
		l.release(mine)
		l.awaitEnd(mine, events.CodeCompleted)
	})

	l.step("failures get plain reasons", func(t *testing.T, l lab) {
		l.awaitEnd(l.Submit("--image", kubernetestest.ImageMissing, "--", "true"), events.CodeImagePull, kubernetestest.ImageMissing, "not found")
		l.awaitEnd(l.Submit("--image", kubernetestest.ImageHungry, "--memory", "1GB", "--", "sh", "-c", "kill -9 $$"), events.CodeOutOfMemory, "ran out of memory")
		l.Exits(127, "run", "--image", "example/any", "--", "no-such-program")
		l.Exits(7, "run", "--image", "example/any", "--command", "exit 7")
		l.kube.Kubectl("label", "namespace", "vision", "pod-security.kubernetes.io/enforce=baseline")
		mounting := l.Write("job.yaml", "{image: i, mounts: [{source: /srv, target: /srv}]}")
		l.awaitEnd(l.Submit("-f", mounting), events.CodeStartFailed, "violates PodSecurity", "hostPath")
	})

	l.step("an evicted job runs again, although it left with code 0", func(t *testing.T, l lab) {
		id := l.submit(`trap 'exit 0' TERM; ` + held)
		l.awaitText("before", "logs", id)
		pod := l.kube.Pods(id)[0]
		l.kube.Send(http.MethodPost, kubernetestest.PodPath(&pod)+"/eviction", fmt.Sprintf("{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", pod.Name))
		job := l.AwaitJob(id, "run again", func(job events.Job) bool { return len(job.Attempts) == 2 && job.State == events.Running })
		if reason := job.Attempts[0].Reason; reason.Code != events.CodeEvicted || !strings.Contains(reason.Message, "Eviction API") {
			t.Errorf("the first attempt ended with %+v", reason)
		}
		l.release(id)
		l.awaitEnd(id, events.CodeCompleted)
	})

	l.step("a script's children get the grace", func(t *testing.T, l lab) {
		id := l.submit(`sh -c 'trap "sleep 1; echo saved; exit" TERM; echo before; while :; do sleep 0.1; done'; echo never`)
		l.awaitText("before", "logs", id)
		l.OK("cancel", id)
		l.awaitEnd(id, events.CodeCancelled)
		expectOutput(t, l.OK("logs", id), "saved")
	})

	l.step("a reservation keeps others off, and runs its own job after the stage", func(t *testing.T, l lab) {
		reserved := func() []string {
			return strings.Fields(l.kube.Kubectl("get", "nodes", "--selector", "berth/reservation=spring", "--output", "jsonpath={range .items[*]}{.metadata.name} {.spec.taints[*].key}{end}"))
		}
		l.OK("reserve", "create", "spring", "--nodes", "1", "--gpu", "H100:8", "--for", "1h")
		berthtest.Await(t, "a node to be marked", func() bool { return len(reserved()) > 0 })
		marks := reserved()
		id := l.submit("cat staged", "--gpu", "H100:8", "--reservation", "spring", "-f", l.Write("job.yaml", `stage: {command: 'echo fetched >"$WORK/staged"'}`))
		job := l.awaitEnd(id, events.CodeCompleted)
		if node := job.Attempts[1].Tasks[0].Node; !slices.Equal(marks, []string{node, "berth/reserved"}) || l.OK("logs", id) != "fetched\n" {
			t.Errorf("it ran on %s and printed %q, and the marks are %q", node, l.OK("logs", id), marks)
		}
		l.OK("reserve", "release", "spring")
		berthtest.Await(t, "the marks to go", func() bool { return len(reserved()) == 0 })
	})

	l.step("what render prints and what runs berth in a cluster are valid", func(t *testing.T, l lab) {
		rendered := l.OK("render", "kubernetes", "--image", "i", "--gpu", "8", "--nodes", "2", "--time", "1h", "--secret", "TOKEN")
		l.kube.Kubectl("create", "--dry-run=server", "-f", l.Write("rendered.yaml", strings.NewReplacer("<", "", ">", "").Replace(rendered)))
		l.kube.Kubectl("create", "--dry-run=server", "-f", kubernetestest.Manifest("berth.yaml"))
	})
	l.expectCleanAudit()
}
