//go:build e2e

package kubernetes_test

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/kubernetes"
	"github.com/berth/berth/internal/backend/kubernetes/kubernetestest"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
)

func TestOnARealControlPlane(t *testing.T) {
	plane := kubernetestest.Start(t)
	plane.AddNodes(kubernetestest.NewNode("a", nil), kubernetestest.NewNode("b", nil))
	settings := kubernetes.Settings{Common: config.Common{Name: "lab", Kind: "kubernetes"}}
	settings.Kubeconfig = plane.Kubeconfig
	cluster, err := kubernetes.New(settings, backend.Env{})
	natstest.Must(t, err)

	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
	// A session's goroutines may outlive the test, and so cannot log to it.
	runner := kubernetes.Runner{Cluster: cluster, LogID: "log", Output: output, Logger: slog.Default()}

	t.Run("pods keep the contract", func(t *testing.T) {
		backendtest.Run(t, backendtest.Backend{
			Runner: runner, Prober: kubernetes.Prober{Cluster: cluster, LogID: "log", Logger: runner.Logger},
			Output: output, Image: "example/any", MergesStreams: true, Remains: plane.Remains,
		})
	})

	t.Run("a takeover neither harms nor repeats a pod", func(t *testing.T) { testTakeovers(t, plane, runner, settings) })

	t.Run("the manual's commands remove what a vanished berth has left", func(t *testing.T) {
		plane.Kubectl("delete", "jobs,secrets,pods", "-n", "berth", "-l", "berth/log", "--wait=false")
		left := strings.Fields(plane.Kubectl("get", "pods", "-n", "berth", "-l", "berth/log", "-o", "name"))
		plane.Kubectl(append([]string{"patch", "-n", "berth", "-p", `{"metadata": {"$deleteFromPrimitiveList/finalizers": ["berth/outcome"]}}`}, left...)...)
		natstest.Eventually(t, "nothing to be left", func() bool { return len(plane.Remains()) == 0 })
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
		spring := backend.ReservedNode{Node: "a", ID: "r1", Name: "spring-run", Team: "team-a"}
		plane.Send(http.MethodPatch, "/api/v1/nodes/a", "spec: {taints: [{key: theirs, effect: PreferNoSchedule}]}")
		reflect(spring, backend.ReservedNode{Node: "gone", Name: "x"}, backend.ReservedNode{Node: "b", Name: "_odd-"})
		expect("a", "spring-run", theirs, ours)
		if len(plane.Node("b").Spec.Taints) != 1 {
			t.Error("a name that no label can hold left its node unmarked")
		}
		version := plane.Node("a").ResourceVersion
		reflect(spring)
		expect("b", "")
		if plane.Node("a").ResourceVersion != version {
			t.Error("a node that was right has been written")
		}
		for _, drift := range []string{"spec: {taints: [{key: theirs, effect: PreferNoSchedule}]}", "metadata: {labels: {berth/reservation: other}}"} {
			plane.Send(http.MethodPatch, "/api/v1/nodes/a", drift)
			reflect(spring)
			expect("a", "spring-run", theirs, ours)
		}
		reflect()
		expect("a", "", theirs)
	})
}
