package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
)

func TestMain(m *testing.M) { berthtest.Main(m) }

// These are made up, in the form of the trace.
const (
	nodes = `sn,cpu_milli,memory_mib,gpu,model
node-0,8000,16384,2,V100M16
node-1,8500,16384,4,G2
node-2,4000,8192,0,
`
	pods = `name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos
any,1500,1024,1,1000,,LS
share,1000,1024,1,460,,LS
none,4000,0,0,0,,BE
named,8000,2048,2,1000,V100M32|V100M16|V100M32,LS
named-again,1000,2048,2,1000,V100M16,LS
unlisted-model,1000,2048,4,1000,G2,LS
too-large,1000,2048,8,1000,,LS
`
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "list.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPodsBecomeSpecs(t *testing.T) {
	jobs, err := readPods(write(t, pods), 3, 1500*time.Millisecond)
	var got []string
	for _, job := range jobs {
		got = append(got, fmt.Sprintf("%s, %s, %d, %d, %s", job.Name, job.Command, *job.Resources.CPU, job.Resources.Memory>>20, job.Resources.GPU))
	}
	want := []string{"any, sleep 1.5, 1500, 1024, 1", "none, sleep 1.5, 4000, 0, ", "named, sleep 1.5, 8000, 2048, V100M32:2 or V100M16:2"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and the error %v, want %q", got, err, want)
	}
}

func TestBadListsAreRefusedWithTheirLine(t *testing.T) {
	for content, want := range map[string]string{
		nodes:                                  "list.csv:2: there is no column num_gpu",
		strings.Replace(pods, "4000", "4k", 1): `list.csv:4: cpu_milli is "4k"`,
		pods + "short,1\n":                     "line 9",
		"":                                     "has no pod",
	} {
		if _, err := readPods(write(t, content), 10, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

func replayTiny(t *testing.T, pods string) (string, error) {
	t.Parallel()
	var out strings.Builder
	err := run(t.Context(), options{
		berth: berthtest.Binary, nodes: write(t, nodes), pods: write(t, pods), jobs: 10, senders: 4, tries: 1, timeout: berthtest.Deadline,
	}, &out)
	return out.String(), err
}

func TestTinyTraceRunsAndPassesItsAudit(t *testing.T) {
	out, err := replayTiny(t, pods)
	want := regexp.MustCompile(`(?s)median of 1.*[1-9]\d* MiB resident.*3 nodes.*could hold: too-large.*5 jobs in .* jobs/s.*[1-9]\d* MiB in up.*[1-9]\d* MiB with.*5 placements.* 0 faults`)
	if err != nil || !want.MatchString(out) {
		t.Errorf("got the error %v and:\n%s", err, out)
	}
}

func TestPodThatFitsAndIsRefusedIsAFault(t *testing.T) {
	longName := strings.Repeat("x", 300)
	if out, err := replayTiny(t, pods+longName+",1000,0,0,0,,LS\n"); err == nil || !strings.Contains(err.Error(), longName+" was refused") {
		t.Errorf("got the error %v and:\n%s", err, out)
	}
}
