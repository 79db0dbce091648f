package kubernetes

import (
	"testing"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/document/documenttest"
)

func settingsError(name string, data []byte) error {
	_, err := backend.Kinds{Kind}.ReadSettings(name, data)
	return err
}

func TestBadSettings(t *testing.T) {
	const lab = "backends:\n- name: lab\n  kind: kubernetes\n"
	const pool = lab + "  autoscaled:\n  - {name: a, labels: {pool: a}, max: 2, cpu: 8, memory: 8GB}\n" + fault + "  - "
	documenttest.WantProblems(t, "config.yaml", settingsError, []documenttest.BadInput{
		{lab + fault + "  context: prod", "give kubeconfig too"},
		{lab + fault + "  kubeconfig: ~/.kube/config", "write the full path"},
		{lab + fault + "  start_timeout: 0s", "no time to start"},
		{lab + fault + "  teams: {vision: {namespace: Vision}}", "cannot name a namespace"},
		{lab + fault + "  tolerations: [{value: x}]", "does not take the key"},
		{lab + fault + "  tolerations: [{key: x, effect: never}]", "is not an effect"},
		{pool + "{name: b, max: 2, cpu: 8, memory: 8GB}", "nothing selects"},
		{pool + "{name: b, labels: {pool: b}, cpu: 8, memory: 8GB}", "out of range"},
		{pool + "{name: b, labels: {pool: b}, max: 2, cpu: 8, memory: 8GB, gpu: 8}", "a model and a count"},
		{pool + "{name: b, labels: {pool: a, zone: z}, max: 2, cpu: 8, memory: 8GB}", "select the same nodes"},
		{pool + "{name: a, labels: {pool: b}, max: 2, cpu: 8, memory: 8GB}", "two pools are called a"},
	})
}

func TestPathsStartFromTheSettingsFile(t *testing.T) {
	settings, err := backend.Kinds{Kind}.ReadSettings("/etc/berth/config.yaml", []byte("backends: [{name: lab, kind: kubernetes, kubeconfig: lab.yaml, pod_template: /srv/pod.yaml}]"))
	if lab := settings.Backends[0].Settings.(*Settings); err != nil || lab.Kubeconfig != "/etc/berth/lab.yaml" || lab.PodTemplate != "/srv/pod.yaml" {
		t.Errorf("got %+v, %v", lab, err)
	}
}

const fault = documenttest.Fault
