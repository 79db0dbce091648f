package document_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

const fault = documenttest.Fault

// These tests read job specs, because those have the most kinds of value.
func readJob(t *testing.T, text string, overrides ...document.Override) events.JobSpec {
	t.Helper()
	job, _, err := jobspec.ReadJob("job.yaml", []byte(text), overrides)
	if err != nil {
		t.Fatalf("reading %.200q:\n%v", text, err)
	}
	return job
}

func jobError(name string, data []byte) error {
	_, _, err := jobspec.ReadJob(name, data, nil)
	return err
}

func TestYAMLBendsNoText(t *testing.T) {
	for _, typed := range []string{
		"12.10", "12:00:00", "no", "Off", "010", "1e3", "~", "null", "0x10", "0o17", "1_000", "2030-01-02", "2030-01-02T03:04:05Z",
		".inf", ".NaN", "+1", "1.0", "123456789012345678901234567890", "=", "<<", "a#b", "hi!",
	} {
		job := readJob(t, fmt.Sprintf("command:\n  - echo\n  - %s\nenv:\n  A: %[1]s\nnode_labels:\n  k: %[1]s\ntags:\n  - %[1]s\n", typed))
		if got := []string{job.Command.Args[1], job.Env["A"], job.NodeLabels["k"], job.Tags[0]}; !slices.Equal(got, slices.Repeat([]string{typed}, 4)) {
			t.Errorf("%s became %q", typed, got)
		}
	}
}

func TestHoweverAnEditorSavesAFileItReadsTheSame(t *testing.T) {
	const asYAML = "name: café\ncommand: |\n  a\n  b\nresources:\n  min_cuda: 12.10\n"
	const asJSON = "{\n\t\"name\": \"café\",\n\t\"command\": \"a\\nb\\n\",\n\t\"resources\": {\n\t\t\"min_cuda\":\t12.10\n\t}\n}\n"
	want := events.JobSpec{Name: "café", Command: events.Command{Script: "a\nb\n"}, Resources: events.Resources{MinCUDA: "12.10"}}
	for _, clean := range []string{asYAML, asJSON} {
		windows := strings.ReplaceAll(clean, "\n", "\r\n")
		saved := []string{clean, "\ufeff" + clean, windows, strings.ReplaceAll(clean, "\n", "\r")}
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
			if err != nil {
				t.Fatal(err)
			}
			saved = append(saved, wide)
		}
		for _, text := range saved {
			if diff := cmp.Diff(want, readJob(t, text)); diff != "" {
				t.Errorf("%q (-want +got):\n%s", text, diff)
			}
		}
	}
}

func TestMergeFillsInOnlyWhatIsMissing(t *testing.T) {
	job := readJob(t, `
command: x
pools:
  - &first {name: a, nodes: 2, resources: &large {gpu: 8, cpu: 64}}
  - &second {name: b, nodes: 3, image: i, resources: *large}
  - <<: [*first, *second]
    name: c
    resources: {cpu: 1, <<: *large}
`)
	const want = `{"name":"c","nodes":2,"resources":{"gpu":"8","cpu":1},"image":"i"}`
	if got := documenttest.ToJSON(t, job.Pools[2]); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Each of these would take minutes or gigabytes if aliases had no budget.
func TestAliasBombsAreRefused(t *testing.T) {
	var nested, keys strings.Builder
	nested.WriteString("a0: &a0 [x]\n")
	for level := range 12 {
		fmt.Fprintf(&nested, "a%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d,", level), 10))
	}
	for i := range 50_000 {
		fmt.Fprintf(&keys, "k%d: v, ", i)
	}
	for name, text := range map[string]string{
		"nested lists": nested.String(),
		"wide merges":  "env: &a {" + keys.String() + "}\nnode_labels: {<<: [" + strings.Repeat("*a,", 1000) + "]}",
		"long text":    "command: &a " + strings.Repeat("x", 100_000) + "\ntags: [" + strings.Repeat("*a,", 100_000) + "]",
		"a list loop":  "tags: &a [*a]",
		"a merge loop": "env: &a {<<: *a}",
	} {
		_, _, err := jobspec.ReadJob("job.yaml", []byte(text), nil)
		if err == nil || !strings.Contains(err.Error(), "makes the document too large or contains itself") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestBadYAML(t *testing.T) {
	documenttest.WantProblems(t, "job.yaml", jobError, documenttest.AfterACommand([]documenttest.BadInput{
		{"resources:\n  cpu: 1\n\tgpu: 1", "indent with spaces"},
		{"resources:\n  cpu: 1\n  disk: 1GB\n gpu: 1", "check the indentation"},
		{"resources:\n  cpu: 1\n    gpu: 1", "check the indentation"},
		{"resources:\n  cpu: 1\n  gpu:1", "space after the colon"},
		{"resources:\n  cpu: 1\n  gpu: H100: 8", "in quotes"},
		{"name: a\nnodes 2", "colon"},
		{"name: \"unclosed", "every quote and bracket"},
		{"tags: [a, b", "every quote and bracket"},
		{"env: {A: b", "every quote and bracket"},
		{"name: *.py", "in quotes"},
		{"name: *missing", "in quotes"},
		{"name: @home", "in quotes"},
		{"name: \"C:\\qdata\"", "single quotes"},
		{"name: {{ name }}", "in quotes"},
		{"name: ! test", "drops a leading !"},
		{"name: !secret", "drops a leading !"},
		{"env:\n  A: &abc", "drops a leading ! or &"},
		{"name: caf\xe9", "save the file as UTF-8"},
		{"name: \x1b[0m", "control character"},
		{"---\nname: b", "a second document"},
		{"tags: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "nested more than 32 deep"},
	}))
	documenttest.WantProblems(t, "job.yaml", jobError, []documenttest.BadInput{
		{fault, "there is nothing to run"},
		{"\n" + fault + "name: a\n", "there is nothing to run"},
		{"\n" + fault + "```yaml\ncommand: x\n```\n", "Markdown code fence"},
		{fault + "name:\u00a0a\ncommand: x\n", "no-break space"},
		{fault + "- command: x\n", "this is a list"},
		{fault + "python train.py\n", "for keys such as name, tags, image, command"},
		{"name: a\n" + fault + "command: [ -f x ] && y\nnodes: 1\n", "in quotes"},
		{"command:\n  - echo\n  - " + fault + "a: b\n", `contains ": "`},
		{"name: a\r\n\r\ncommand: x\r\n" + fault + "nodes: x\r\n", "not a whole number"},
	})
}

func TestBadJSON(t *testing.T) {
	cases := []documenttest.BadInput{
		{"\"nodes\": 2," + fault + "\n\n}", "remove the comma"},
		{fault + "// two\n\"nodes\": 2}", "JSON has no comments"},
		{fault + "'nodes': 2}", "double quotes"},
		{"\"nodes\": 2\n" + fault + "\"name\": \"a\"}", "check the commas"},
		{fault + "\"nodes\": 2\n\n", "close every quote and bracket"},
		{"\"resources\": {\n\"cpu\": 1,\n" + fault + "\"min_vram\": 80\n}\n}", "has no unit"},
		{"\"tags\": [\n\"a\",\n" + fault + "null\n]}", "the value is missing"},
		{fault + "\"command\": \"y\"\n}", "first on line 2"},
	}
	for i := range cases {
		cases[i][0] = "{\n\t\"command\": \"x\",\n" + cases[i][0]
	}
	documenttest.WantProblems(t, "job.json", jobError, cases)
}

func TestEveryFaultIsReportedInOrderUpToALimit(t *testing.T) {
	got := fmt.Sprint(jobError("f", []byte("nodes: x\ncommand: x\nnodes: 1\nnodes: 2\n")))
	if lines := strings.Split(got, "\n"); len(lines) != 3 || lines[0][:4]+lines[1][:4]+lines[2][:4] != "f:1:f:3:f:4:" {
		t.Errorf("got:\n%s", got)
	}
	var huge strings.Builder
	for i := range 100 {
		fmt.Fprintf(&huge, "? %s%d\n: 1\n", strings.Repeat("k", 10_000), i)
	}
	if got := fmt.Sprint(jobError("f", []byte(huge.String()))); strings.Count(got, "\n") != 19 || len(got) > 20_000 {
		t.Errorf("got %d lines and %d bytes", 1+strings.Count(got, "\n"), len(got))
	}
}

func TestBadBytesAreRefusedAndNeverReplaced(t *testing.T) {
	for _, data := range []string{"a: 1\nb: \xff\n", "\xef\xbb\xbfa: 1\r\nb: \xff\r\n", "a: 1\nb\x00:\x00\n"} {
		text, err := document.Text("file", []byte(data))
		if err == nil || !strings.HasPrefix(err.Error(), "file:2: this line is not UTF-8") {
			t.Errorf("%q gives %q, %v", data, text, err)
		}
	}
}
