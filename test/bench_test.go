package test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

// figures checks that a bench has measured, and never how fast it was.
func figures(t *testing.T, home *berthtest.Home, args string, positive ...string) map[string]any {
	t.Helper()
	var report map[string]any
	if err := json.Unmarshal([]byte(home.OK(strings.Fields("bench --json --singles 2 --rest 10ms "+args)...)), &report); err != nil {
		t.Fatal(err)
	}
	for _, name := range positive {
		if value, _ := report[name].(float64); value <= 0 {
			t.Errorf("%s is not above 0 in %v", name, report)
		}
	}
	return report
}

func TestBenchRunsEachScenarioOnAStackOfItsOwn(t *testing.T) {
	for args, want := range map[string]map[string]float64{
		"run --jobs 5":                         {"jobs": 5},
		"place --nodes 2 --jobs 9 --window 4":  {"jobs": 9},
		"place --fleet a.csv --trace pods.csv": {"jobs": 2, "jobs_that_never_fit": 1, "jobs_told_to_wait": 1},
		"backlog --nodes 2 --jobs 5":           {"jobs": 5},
		"members --nodes 2 --jobs 9":           {"jobs": 9},
		"xargs --jobs 5":                       {},
		"stall --nodes 2 --jobs 5":             {"jobs": 5},
		"array --jobs 20":                      {"members": 20},
		"output --jobs 30000":                  {"lines_read_back": 30000},
		"agents --nodes 20":                    {"nodes_ready": 20},
		"history --jobs 5":                     {},
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			home := berthtest.New(t)
			home.Write("a.csv", "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,4,T4\n")
			home.Write("pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli\nshare,1000,1024,1,460\nwhole,1000,1024,1,1000\nlarge,1000,1024,8,1000\nlate,1000,1024,2,1000\n")
			report := figures(t, home, args+" --local", "facts_audited", "peak_memory_mib")
			for name, value := range want {
				equal(t, name, report[name], any(value))
			}
			left, _ := os.ReadDir(home.Temp)
			equal(t, "what is left in TMPDIR", len(left), 0)
		})
	}
}

func TestBenchDrivesTheStackThatIsRunning(t *testing.T) {
	home := newHome(t, 1)
	contains(t, "the error", home.Exits(1, "bench").Stderr, "berth bench --local")
	home.Up("--fleet", "fleet.yaml")
	figures(t, home, "--jobs 3", "jobs_per_second", "finished_p99_ms", "single_process_start_p50_ms", "memory_mib")
	equal(t, "the jobs that have succeeded", strings.Count(home.OK("jobs", "--all"), "succeeded"), 5)
	contains(t, "the refusal", home.Exits(2, "bench", "backlog").Stderr, "add --local")
	contains(t, "the refusal", home.Exits(2, "bench", "fast").Stderr, "they are run, place")
}
