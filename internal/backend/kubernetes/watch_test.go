package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAListThatExpiresHalfwayIsNotTakenForWhole(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("continue") == "" {
			_, _ = fmt.Fprint(w, `{"kind": "NodeList", "apiVersion": "v1", "metadata": {"continue": "more"}, "items": [{"metadata": {"name": "a"}}]}`)
			return
		}
		w.WriteHeader(http.StatusGone)
		_, _ = fmt.Fprint(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410}`)
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "config")
	text := `{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "` + server.URL + `"}}]}`
	if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	api, err := newClient(kubeconfig, "")
	if err != nil {
		t.Fatal(err)
	}
	q := query[*corev1.Node, string]{api: api, resource: nodes, newList: newNodeList, reduce: (*corev1.Node).GetName}
	if listed, err := q.list(t.Context()); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("got %v, %v", listed, err)
	}
}
