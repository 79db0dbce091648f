//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/berthtest"
)

// inDeploy runs a program that must succeed in a folder of deploy.
func inDeploy(t *testing.T, folder, program string, args ...string) string {
	t.Helper()
	command := exec.Command(need(t, program), args...)
	command.Dir = filepath.Join(berthtest.Repository, "deploy", folder)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "no-docker.sock")}
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output)
}

func TestPromtoolAcceptsTheRulesAndAScrape(t *testing.T) {
	t.Parallel()
	expectOutput(t, inDeploy(t, "compose", "promtool", "check", "config", "prometheus.yaml"), "alerts.yaml")
	expectOutput(t, inDeploy(t, "prometheus", "promtool", "test", "rules", "alerts_test.yaml"), "SUCCESS")

	home := berthtest.New(t)
	home.Up("--fleet", berthtest.Example("fleet.yaml"))
	home.OK("run", "--gpu", "1", "--", "true")
	const check = `eval "$(berth env)" && curl --noproxy '*' -fsS -H "Authorization: Bearer $BERTH_TOKEN" "$BERTH_HTTP_URL/metrics" >scrape && promtool check metrics <scrape`
	home.Under("bash", "-c", check).OK()
	expectOutput(t, home.Read("scrape"), "berth_jobs{")
}

func TestTheComposeStackExportsOnlyWithItsTelemetryProfile(t *testing.T) {
	t.Parallel()
	for _, files := range [][]string{nil, {"--file", "compose.yaml", "--file", "cluster.yaml"}} {
		plain := inDeploy(t, "compose", "docker-compose", append(files, "config")...)
		if strings.Contains(plain, "collector") || strings.Contains(plain, "0.0.0.0:8423") {
			t.Errorf("without the profile, the stack is:\n%s", plain)
		}
		expectOutput(t, inDeploy(t, "compose", "docker-compose", append(files, "--env-file", "telemetry.env", "config")...),
			"\n  collector:\n", "\n  jaeger:\n", "\n  prometheus:\n", "OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318", "--health=0.0.0.0:8423")
	}
}

func TestTasksInTheComposeStackCannotReachTheTraces(t *testing.T) {
	t.Parallel()
	var stack struct {
		Services map[string]struct{ Networks map[string]any }
	}
	if err := yaml.Unmarshal([]byte(inDeploy(t, "compose", "docker-compose", "--env-file", "telemetry.env", "config")), &stack); err != nil {
		t.Fatal(err)
	}
	for pair, want := range map[[2]string]bool{{"matcher", "collector"}: true, {"collector", "jaeger"}: true, {"agent", "jaeger"}: false} {
		shared := false
		for network := range stack.Services[pair[0]].Networks {
			_, joined := stack.Services[pair[1]].Networks[network]
			shared = shared || joined
		}
		if shared != want {
			t.Errorf("that %s and %s share a network is %t", pair[0], pair[1], shared)
		}
	}
}
