package jobspec_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

func jobError(name string, data []byte) error {
	_, _, err := jobspec.ReadJob(name, data, nil)
	return err
}

func TestBadKeys(t *testing.T) {
	documenttest.WantProblems(t, "job.yaml", jobError, documenttest.AfterACommand([]documenttest.BadInput{
		{"nodse: 2", "nodse: unknown key; did you mean nodes?"},
		{"Max-Price: 2", "did you mean max_price?"},
		{"num_nodes: 2", "did you mean nodes?"},
		{"max_duration: 2h", "did you mean time?"},
		{"file_mounts: x", "did you mean files?"},
		{"resources:\n  use_spot: true", "did you mean preemptible, beside resources"},
		{"gpus: 2", "did you mean gpu, indented under resources?"},
		{"resources:\n  cpu: 1\n  vram: 2GB", "resources.vram: unknown key; did you mean min_vram?"},
		{"resources:\n  nodes: 2", "beside resources rather than under it"},
		{"resources:\n  model: H100", "did you mean gpu?"},
		{"resources: {gpu:8}", "put a space after the colon"},
		{"vertex:\n  colour: red", "the keys here are machine_type"},
		{"\"a\\nb\": 1", `"a\nb": unknown key`},
		{"\u00a0name: a", "no-break space"},
		{"name: a\ncommand: y", "the key is given twice, first on line 2"},
		{"env:\n  A: 1\n  B: 2\n  A: 3", "env.A: the key is given twice, first on line 4"},
		{"env:\n  <<:\n    A: 1\n    A: 2", "given twice"},
		{"env:\n  <<: text", "merges mappings"},
	}))
}

func TestBadValues(t *testing.T) {
	documenttest.WantProblems(t, "job.yaml", jobError, documenttest.AfterACommand([]documenttest.BadInput{
		{"nodes: 0", "give 1 or more"},
		{"nodes: 1e3", "not a whole number"},
		{"nodes: 0x10", "not a whole number"},
		{"nodes: 99999999999", "out of range"},
		{"nodes: [1, 2]", "this is a list"},
		{"priority: 101", "give 0 to 100"},
		{"retries: -1", "give 0 to 1000"},
		{"requeue: maybe", "neither true nor false"},
		{"time: 90", "has no unit"},
		{"time: 12:30", "ambiguous"},
		{"time: 2030-01-02", "not a duration"},
		{"max_price: $4", "not a price"},
		{"done_when: any", "write all or chief"},
		{"spill: true", "no reservation"},
		{"name: \"a\\tb\"", "control character"},
		{"name: " + strings.Repeat("n", 201), "shorten it to 200"},
		{"name: {a: b}", "this is a mapping"},
		{"image: train 1", "not an image's name"},
		{"workdir: data", "not an absolute path"},
		{"workdir: ~/data", "not an absolute path"},
		{"workdir: ~", "YAML reads ~ as nothing"},
		{"tags:\n  - a\n  - ''", "tags[1]: this is empty"},
		{"tags:\n  - a\n  -", "tags[1]: the value is missing"},
		{"env: [A=1]", "write each entry as NAME: VALUE"},
		{"env:\n  A:", "env.A: the value is missing"},
		{"env:\n  1A: x", "not a variable's name"},
		{"env:\n  MASTER_ADDR: x", "berth sets MASTER_ADDR"},
		{"env:\n  A: \"\\0\"", "NUL byte"},
		{"env:\n  A: " + strings.Repeat("x", 128<<10), "put it in a file"},
		{"env: {A: x}\nsecrets: [A]", "also in env"},
		{"mounts:\n  - target: /data", "give either volume"},
		{"mounts:\n  - source: /data", "mounts[0].target: the path is missing"},
		{"mounts:\n  - /data:/data", "for keys such as volume, source, target"},
		{"stage: {env: {A: b}}", "nothing to run"},
		{"stage:\n  command: y\n  resources: {gpu: 1}", "CPUs only"},
		{"reducers: many", "neither auto nor a count"},
		{"reducers: [2]", "write auto, a count"},
		{"reducers: {command: y}", "reducers need a count"},
	}))
}

func TestBadResources(t *testing.T) {
	cases := []documenttest.BadInput{
		{"min_vram: 80", "80 has no unit; write 80GB"},
		{"memory: 1,5TB", "has a comma"},
		{"disk: 1e3GB", "not a size"},
		{"min_cuda: 12.4.1", "like 12.4"},
		{"cpu: 500m", "like 8 or 0.5"},
		{"gpu: 4090", "write RTX4090"},
		{"gpu: 512", "raise nodes instead"},
		{"gpu: 1.5", "write 2"},
		{"gpu: shared", "needs min_vram"},
		{"gpu: [0, T4]", "0 cannot be one of several"},
		{"gpu: {H100: 8}", "write H100:8"},
		{"gpu: [H100: 8]", "write H100:8"},
		{"gpu: H100, H200", "[H100:8, H200:8]"},
		{"gpu: 8xH100", "write H100:8"},
		{"gpu: A100-80GB x 4", "write A100-80GB:4"},
		{"gpu: gpu.8xh100", "write H100:8"},
		{"gpu: 80GB", "write it as min_vram"},
		{"gpu: nvidia", "names no GPU model"},
		{"gpu: no", "0 for none"},
		{"gpu: 0x10", "names no GPU model"},
		{"gpu: 1e3", "names no GPU model"},
		{"gpu: A100-1g.10gb:0.5", "cannot be shared further"},
		{"gpu: A100-1c.3g.20gb:2", "only one compute instance"},
		{"min_vram: 1GB\n  gpu: 0", "yet min_vram is set"},
	}
	for i := range cases {
		cases[i][0] = "resources:\n  shm: 1GB\n  " + cases[i][0]
	}
	documenttest.WantProblems(t, "job.yaml", jobError, documenttest.AfterACommand(cases))
}

func TestBadPools(t *testing.T) {
	var full strings.Builder
	for i := range 32 {
		fmt.Fprintf(&full, "{name: p%d},", i)
	}
	documenttest.WantProblems(t, "job.yaml", jobError, documenttest.AfterACommand([]documenttest.BadInput{
		{"pools: [{}]\nnodes: 2", "pools replaces nodes"},
		{"pools: [{}]\nresources: {cpu: 1}", "pools replaces resources"},
		{"pools:\n  - nodes: 1\n    role: chief", "the chief is the first worker"},
		{"pools:\n  - nodes: 1\n  - nodes: 2", "two pools are called worker"},
		{"reducers: 1\npools:\n  - {}\n  - role: reducer", "two pools are called reducer"},
		{"pools:\n  - name: a b", "cannot name a pool"},
		{"pools: [{role: evaluator}]", "no pool has the role worker"},
		{"pools:\n  - {}\n  - name: b\n    resources:\n      gpu: 4090", "pools[1].resources.gpu: "},
		{"reducers: 1\npools: [" + full.String() + "]", "33 pools are too many"},
	}))
}

func TestRefusalNeverRepeatsASecretsValue(t *testing.T) {
	for _, secrets := range []string{`["TOKEN=hunter2"]`, `["TOKEN: hunter2"]`, `{"TOKEN":"hunter2"}`, `[{"TOKEN":"hunter2"}]`} {
		_, err := jobspec.DecodeJob([]byte(`{"command":"x","secrets":` + secrets + `}`))
		if got := fmt.Sprint(err); strings.Contains(got, "hunter2") || !strings.Contains(got, "berth secret set") {
			t.Errorf("%s gives %s", secrets, got)
		}
	}
}

func TestEventDataIsStrictJSONAndFaultsNameTheirField(t *testing.T) {
	for data, want := range map[string]string{
		``:                             "there is nothing to run",
		`command: x`:                   "this is not valid JSON",
		`"{\"command\":\"x\"}"`:        "if it was encoded twice",
		"{\"command\":\"\xff\"}":       "not UTF-8",
		`{"command":"x","nodes":true}`: `nodes: "true" is not a whole number`,
	} {
		if _, err := jobspec.DecodeJob([]byte(data)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %s", data, err, want)
		}
	}
	var cancel events.JobCancel
	problems, _ := errors.AsType[document.Problems](document.DecodeData([]byte(`{"id":"abc","idd":1}`), &cancel))
	want := events.Reason{Code: events.CodeInvalid, Field: "idd", Message: "idd: unknown key; did you mean id?"}
	if got := problems.Reasons(events.CodeInvalid); len(got) != 1 || got[0] != want || cancel.ID != "abc" {
		t.Errorf("got %+v and %+v", got, cancel)
	}
}
