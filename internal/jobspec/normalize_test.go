package jobspec_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

// normalize also checks that the normal form is stable, and valid once it has been sent as JSON.
func normalize(t *testing.T, job events.JobSpec) events.JobSpec {
	t.Helper()
	before := documenttest.ToJSON(t, job)
	normal := jobspec.Normalize(job)
	if after := documenttest.ToJSON(t, job); after != before {
		t.Errorf("Normalize changed its argument from %s to %s", before, after)
	}
	received, err := jobspec.DecodeJob([]byte(documenttest.ToJSON(t, normal)))
	if err != nil {
		t.Fatalf("the normal form %s is not valid:\n%v", documenttest.ToJSON(t, normal), err)
	}
	if diff := cmp.Diff(normal, jobspec.Normalize(received)); diff != "" {
		t.Errorf("normalizing again changed it (-once +twice):\n%s", diff)
	}
	return normal
}

func TestEverySpecBecomesPools(t *testing.T) {
	const worker = `{"name":"worker","role":"worker","nodes":1,`
	for typed, want := range map[string]string{
		"image: i":                                                   worker + `"image":"i"}`,
		"{command: c, resources: {gpu: 0}}":                          worker + `"command":"c"}`,
		"{command: c, resources: {min_vram: 40g}}":                   worker + `"resources":{"gpu":"1","min_vram":"40GB"},"command":"c"}`,
		"{command: c, resources: {gpu: [a100-80g:2, A100 80GB:2]}}":  worker + `"resources":{"gpu":"A100-80GB:2"},"command":"c"}`,
		"{command: c, resources: {gpu: [4090:2, nvidia-tesla-t4]}}":  worker + `"resources":{"gpu":["RTX4090:2","T4:1"]},"command":"c"}`,
		"{command: c, resources: {gpu: [a100-1G.10GB, new-card 9]}}": worker + `"resources":{"gpu":["A100-1g.10gb:1","NEWCARD9:1"]},"command":"c"}`,
		"{command: c, reducers: {count: 2, image: r}}":               worker + `"command":"c"},{"name":"reducer","role":"reducer","nodes":2,"image":"r"}`,
		"{image: i, reducers: {count: 1, command: r}}":               worker + `"image":"i"},{"name":"reducer","role":"reducer","nodes":1,"image":"i","command":"r"}`,
		"{command: c, pools: [{}, {role: evaluator, command: [e]}]}": worker + `"command":"c"},{"name":"evaluator","role":"evaluator","nodes":1,"command":["e"]}`,
	} {
		if got := documenttest.ToJSON(t, normalize(t, readJob(t, typed)).Pools); got != "["+want+"]" {
			t.Errorf("%s\ngot  %s\nwant [%s]", typed, got, want)
		}
	}
}

func TestSpellingOutADefaultChangesNothing(t *testing.T) {
	short := normalize(t, readJob(t, "command: c"))
	long := normalize(t, readJob(t, "{command: c, nodes: 1, priority: 50, requeue: true, done_when: all, env: {}, tags: [], resources: {gpu: 0}}"))
	if diff := cmp.Diff(short, long); diff != "" {
		t.Errorf("(-short +long):\n%s", diff)
	}
}

func TestDefaultsFillOnlyWhatIsLeftOut(t *testing.T) {
	settings, err := stack.Kinds.ReadSettings("config.yaml", []byte("defaults: {time: 24h}"))
	if err != nil {
		t.Fatal(err)
	}
	for typed, want := range map[string]string{"command: c": "1d 30s", "{command: c, time: 1h, grace: 0}": "1h 0s"} {
		job := jobspec.ApplyDefaults(readJob(t, typed), settings.Policy)
		if got := job.Time.String() + " " + job.Grace.String(); got != want {
			t.Errorf("%s has the time and grace %s, want %s", typed, got, want)
		}
	}
}

func FuzzJobIsRefusedWithALineOrHasANormalForm(f *testing.F) {
	f.Add(wholeSpec)
	f.Add(`{"command":["a",1],"resources":{"gpu":["a100-80g:2",0.5],"min_vram":"10.2GB"},"reducers":{"count":2,"image":"r"}}`)
	f.Add("command: c\npools:\n  - &p {name: a, resources: {gpu: A10-12Q}}\n  - <<: *p\n    name: b\n    role: reducer\n")
	f.Fuzz(func(t *testing.T, text string) {
		if job, _, err := jobspec.ReadJob("job.yaml", []byte(text), nil); err != nil {
			documenttest.WantPlacedProblems(t, err)
		} else {
			normalize(t, job)
		}
	})
}
