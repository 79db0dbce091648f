package kubernetes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// WantOnlyTheAuthorizerToDenyPermission needs a real API server, and settings for a namespace in which
// berth has no role.
func WantOnlyTheAuthorizerToDenyPermission(t *testing.T, settings Settings) {
	api, err := newClient(settings.Kubeconfig, "")
	if err != nil {
		t.Fatal(err)
	}
	pod := &corev1.Pod{}
	pod.Name = "refused"
	pod.Spec.ServiceAccountName = "absent"
	pod.Spec.Containers = []corev1.Container{{Name: "task", Image: "any"}}
	if err := api.tryCreate(t.Context(), pods, settings.Namespace, pod); !lacksPermission(err) {
		t.Errorf("a create without a role gives %v", err)
	}
	if err := api.remove(t.Context(), secrets, types.NamespacedName{Namespace: settings.Namespace, Name: "a"}); !lacksPermission(err) {
		t.Errorf("a delete without a role gives %v", err)
	}
	if err := api.tryCreate(t.Context(), pods, defaultNamespace, pod); forbiddenDetails(err) == nil || lacksPermission(err) {
		t.Errorf("a pod with a missing service account gives %v", err)
	}
}
