//go:build e2e

package manual

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestEveryExampleClientFollowsAJobToItsEnd(t *testing.T) {
	t.Parallel()
	inGo := filepath.Join(t.TempDir(), "client")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", inGo, berthtest.Example("clients/go")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	clients := map[string]string{
		"go": inGo, "node": "node examples/clients/node/submit.js", "python": "python3 examples/clients/submit.py",
		"curl": "examples/clients/curl.sh", "nats": "examples/clients/nats.sh",
	}
	for _, security := range []string{"--tls=false", "--tls"} {
		t.Run(security, func(t *testing.T) {
			home := newCheckout(t)
			addNodePackages(t, home)
			home.Up("--fleet", "examples/fleet.yaml", security)
			for language, command := range clients {
				result := bash(home, `eval "$(berth env)"; BERTH_HOME=$PWD/none `+command)
				if result.Code != 0 || !strings.HasSuffix(result.Stdout, " succeeded\n") {
					t.Fatalf("%s: %s", language, result)
				}
				jobs := berthtest.JSON[[]events.Job](home, "jobs", "--all")
				at := slices.IndexFunc(jobs, func(job events.Job) bool { return strings.HasPrefix(job.Name, "hello-"+language) })
				if at < 0 || !strings.Contains(home.OK("logs", jobs[at].ID), "-gpu") {
					t.Errorf("%s: no job of its own has printed its GPU; the jobs are %+v", language, jobs)
				}
			}
		})
	}
}

func TestStockValidatorsAcceptTheDocuments(t *testing.T) {
	home := newCheckout(t)
	addNodePackages(t, home)
	home.Write("asyncapi.cjs", `
const { Parser } = require("@asyncapi/parser");
new Parser().parse(require("fs").readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
  console.log(document ? document.operations().length + " operations" : diagnostics.filter((found) => found.severity === 0).slice(0, 5));
});`)
	result := bash(home, "berth schema openapi >openapi.json; validate-api openapi.json; berth schema asyncapi | node asyncapi.cjs")
	if result.Code != 0 || !strings.Contains(result.Stdout, `"valid": true`) || !strings.HasSuffix(result.Stdout, " operations\n") {
		t.Fatal(result)
	}
}
