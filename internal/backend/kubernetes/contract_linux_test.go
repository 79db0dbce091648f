//go:build e2e

package kubernetes_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/kubernetes"
	"github.com/berth/berth/internal/backend/kubernetes/kubernetestest"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
)

func open(t *testing.T, plane *kubernetestest.Cluster, namespace string) (kubernetes.Settings, *kubernetes.Cluster) {
	settings := kubernetes.Settings{Common: config.Common{Name: "lab", Kind: "kubernetes"}, Kubeconfig: plane.Kubeconfig}
	settings.Namespace = namespace
	cluster, err := kubernetes.New(settings, backend.Env{})
	natstest.Must(t, err)
	return settings, cluster
}

// lastChange is a registry that keeps only that.
type lastChange struct {
	backend.Registry
	atomic.Pointer[capacity.Change]
}

func (*lastChange) Heard(string, string) (bool, time.Duration) { return true, time.Second }

func (r *lastChange) Amend(_ context.Context, _, _ string, change capacity.Change) ([]string, error) {
	r.Store(&change)
	return nil, nil
}

func TestAClusterWithoutTheAPIOfDRA(t *testing.T) {
	plane := kubernetestest.StartServer(t, "--runtime-config=resource.k8s.io/v1=false")
	if plane.Try(http.MethodGet, kubernetestest.DRA+"/resourceslices", nil) == nil {
		t.Fatal("the cluster has that API")
	}
	plane.AddNodes(kubernetestest.NewNode("a", map[string]string{"nvidia.com/gpu.product": "NVIDIA-L4"}, "nvidia.com/gpu=2"))
	_, cluster := open(t, plane, "")
	var registry lastChange
	go func() { _ = cluster.Prober(slog.Default()).Probe(t.Context(), &registry, func() {}) }() // until the test ends
	natstest.Eventually(t, "a report", func() bool { return registry.Load() != nil })
	if nodes := registry.Load().Nodes; len(nodes) != 1 || len(nodes[0].GPUs) != 2 {
		t.Errorf("the nodes are %+v", nodes)
	}
	for _, finding := range cluster.Diagnose(t.Context()) {
		if finding.Severity != backend.OK {
			t.Errorf("the doctor finds %+v", finding)
		}
	}
}

func TestOnRealKubelets(t *testing.T) {
	plane := kubernetestest.Start(t)
	for _, node := range kubernetestest.Nodes {
		plane.SetDevices(node, kubernetestest.GPU, 16, 0)
	}
	settings, cluster := open(t, plane, "")
	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
	// A session's goroutines may outlive the test, and so cannot log to it.
	runner := kubernetes.Runner{Cluster: cluster, LogID: "log", Output: output, Logger: slog.Default()}

	t.Run("pods keep the contract", func(t *testing.T) {
		backendtest.Run(t, backendtest.Backend{
			Runner: runner, Prober: kubernetes.Prober{Cluster: cluster, LogID: "log", Logger: runner.Logger},
			Output: output, Image: kubernetestest.ImageBusyBox, MergesStreams: true, CutsLastBurst: true,
			GPUVariable: "NVIDIA_VISIBLE_DEVICES",
			Apart: func(t *testing.T) (backend.Runner, func() []string) {
				plane, own := plane.For(t), runner
				own.LogID = plane.AddNamespace()
				_, own.Cluster = open(t, plane, own.LogID)
				return own, func() []string { return plane.Remains(own.LogID) }
			},
		})
	})

	t.Run("a takeover neither harms nor repeats a pod", func(t *testing.T) { testTakeovers(t, plane.For(t), runner, settings) })

	t.Run("the manual's commands remove what a vanished berth has left", func(t *testing.T) {
		plane.Kubectl("delete", "jobs,secrets,pods", "-n", "berth", "-l", "berth/log", "--wait=false", "--grace-period=1")
		left := strings.Fields(plane.Kubectl("get", "pods", "-n", "berth", "-l", "berth/log", "-o", "name"))
		plane.Kubectl(append([]string{"patch", "-n", "berth", "-p", `{"metadata": {"$deleteFromPrimitiveList/finalizers": ["berth/outcome"]}}`}, left...)...)
		natstest.Eventually(t, "nothing to be left", func() bool { return len(plane.Remains("berth")) == 0 })
	})

	t.Run("a missing permission is told from a refusal by admission", func(t *testing.T) {
		plane.Kubectl("create", "namespace", "foreign")
		settings := settings
		settings.Namespace = "foreign"
		kubernetes.WantOnlyTheAuthorizerToDenyPermission(t, settings)
	})

	t.Run("reservations are mirrored and repaired", func(t *testing.T) {
		reflect := func(reserved ...backend.ReservedNode) { natstest.Must(t, cluster.Reflect(t.Context(), reserved)) }
		expect := func(name, label string, taints ...string) {
			t.Helper()
			node := plane.Node(name)
			var got []string
			for _, taint := range node.Spec.Taints {
				got = append(got, taint.ToString())
			}
			if node.Labels["berth/reservation"] != label || node.Labels[corev1.LabelHostname] != name || !slices.Equal(got, taints) {
				t.Errorf("%s has the labels %v and the taints %q", name, node.Labels, got)
			}
		}
		const theirs, ours = "theirs:PreferNoSchedule", "berth/reserved=spring-run:NoSchedule"
		spring := backend.ReservedNode{Node: "node-1", Name: "spring-run"}
		plane.Send(http.MethodPatch, "/api/v1/nodes/node-1", "spec: {taints: [{key: theirs, effect: PreferNoSchedule}]}")
		reflect(spring, backend.ReservedNode{Node: "gone", Name: "x"}, backend.ReservedNode{Node: "node-2", Name: "_odd-"})
		expect("node-1", "spring-run", theirs, ours)
		if len(plane.Node("node-2").Spec.Taints) != 1 {
			t.Error("a name that no label can hold left its node unmarked")
		}
		version := plane.Node("node-1").ResourceVersion
		reflect(spring)
		expect("node-2", "")
		if plane.Node("node-1").ResourceVersion != version {
			t.Error("a node that was right has been written")
		}
		for _, drift := range []string{"spec: {taints: [{key: theirs, effect: PreferNoSchedule}]}", "metadata: {labels: {berth/reservation: other}}"} {
			plane.Send(http.MethodPatch, "/api/v1/nodes/node-1", drift)
			reflect(spring)
			expect("node-1", "spring-run", theirs, ours)
		}
		reflect()
		expect("node-1", "", theirs)
	})
}
