package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

const (
	// hostileWord has what a name may: a subject's wildcards, a shell's syntax and a bidi override.
	hostileWord = "planted.* > $(touch ran) `touch ran` '\";\u202e"
	// hostileText adds what only free text may: escape sequences of both kinds, and a line of its own.
	hostileText = hostileWord + "\x1b[2J\u009b2J\x1b]0;title\a\x7f\r\nforged"
)

// harmless fails the test if output could steer a terminal.
func harmless(t *testing.T, what, output string) {
	t.Helper()
	if at := strings.IndexFunc(output, func(r rune) bool {
		return r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r))
	}); at >= 0 {
		t.Errorf("%s steers the terminal: %+.80q", what, output[max(0, at-40):])
	}
}

func writeJSON(t *testing.T, home *berthtest.Home, name string, value object) {
	t.Helper()
	encoded, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	home.Write(name, string(encoded))
}

func TestHostileTextReachesNoSubjectShellOrTerminal(t *testing.T) {
	home := newHome(t, 0)
	labels := object{hostileWord: hostileWord}
	writeJSON(t, home, "fleet.json", object{"nodes": []object{
		{"name": "node", "count": 3, "cpu": 8, "memory": "8GB", "labels": labels, "gpus": []object{{"name": "NVIDIA L4 \u202e"}}},
	}})
	up := home.Up("--fleet", "fleet.json")
	home.OK("node", "drain", "node-2", "--reason", hostileWord)
	home.OK("gpu", "quarantine", "node-3", "0", "--reason", hostileWord)

	writeJSON(t, home, "job.json", object{
		"name": hostileWord, "tags": []string{hostileWord}, "node_labels": labels, "same": hostileWord,
		"env": object{"TEXT": hostileText}, "command": []string{"sh", "-c", `printf %s "$TEXT$1" > got`, "sh", hostileText},
	})
	job := home.Submit("-f", "job.json", "--key", hostileText)
	home.OK("wait", job)
	equal(t, "what the task got", home.Read("got"), hostileText+hostileText)
	failed := home.Submit("--workdir", "/"+hostileText, "--", hostileText)
	home.AwaitState(failed, events.Failed)
	waiting := home.Submit("-f", "job.json", "--gpu", "1", "--nodes", "3")
	home.OK("reserve", "create", "booked", "--nodes", "1", "--start", "+1h", "--for", "1h", "--same", hostileWord)

	for _, args := range [][]string{
		{"jobs", "--all"}, {"status", job}, {"status", failed}, {"why", waiting}, {"plan", "-f", "job.json", "--nodes", "3"},
		{"nodes"}, {"gpus"}, {"offers"}, {"reserve", "list"}, {"reserve", "show", "booked"}, {"team", "list"}, {"user", "list"}, {"secret", "list"},
		{"events", "--all"}, {"--json", "jobs", "--all"}, {"--json", "nodes"},
		{"render", "kubernetes", "-f", "job.json", "--image", "a"},
	} {
		result := home.Exits(0, args...)
		harmless(t, fmt.Sprint(args), result.Stdout+result.Stderr)
		lacks(t, fmt.Sprint(args), result.Stdout+result.Stderr, "\nforged")
	}
	for _, args := range [][]string{
		{"wait", failed}, {"status", hostileText}, {"submit", "--name", hostileText, "--", "true"}, {"submit", "-f", "job.json", "--key", hostileText, "--retries", "1"},
		{"reserve", "create", hostileText, "--for", "1h"}, {"node", "drain", hostileText}, {"team", "set", hostileText, "--weight", "2"},
		{"secret", "remove", hostileText}, {"user", "add", hostileText}, {"user", "add", "--agent", hostileText},
	} {
		result := home.Run(args...)
		harmless(t, fmt.Sprintf("%+q", args), result.Stdout+result.Stderr)
		if result.Code == 0 {
			t.Errorf("%+q was accepted", args)
		}
	}
	contains(t, "the listing", home.OK("jobs"), "planted.* >")
	equal(t, "the value in JSON", home.Job(job).Spec.Env["TEXT"], hostileText)
	harmless(t, "the stack's log", up.Stdout()+up.Stderr())
	equal(t, "whether a shell ran the text", home.Exists("ran"), false)
}

func TestRenderShowsNoSecretOnAnyBackend(t *testing.T) {
	const secret, inherited = "the-secret-value", "the-inherited-value"
	home := newHome(t, 0).With("HF_TOKEN="+secret, "IN_THE_SHELL="+inherited, "LEPTON_WORKSPACE_TOKEN="+secret)
	for _, kind := range []string{"kubernetes", "vertex", "lepton"} {
		result := home.Exits(0, "render", kind, "--image", "example/a", "--secrets", "HF_TOKEN", "--", "true")
		contains(t, kind, result.Stdout, "HF_TOKEN", "<secret")
		lacks(t, kind, result.Stdout+result.Stderr, secret, inherited)
	}
}

func TestFilesAndFlagsPastABoundAreRefusedWithItsName(t *testing.T) {
	home := newHome(t, 1)
	laughs := "a0: &a0 [x]\n"
	for level := range 12 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d,", level), 10))
	}
	bottomless := strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)
	for name, test := range map[string]struct{ content, mention string }{
		"laughs.yaml": {laughs, "aliases, which may add 16MB"},
		"deep.yaml":   {"tags: " + bottomless, "deep.yaml:1: values are nested more than 32 deep"},
		"deep.json":   {`{"tags": ` + bottomless + "}", "deep.json:1: values are nested more than 32 deep"},
		"large.yaml":  {strings.Repeat("#", 4<<20+1), "larger than 4MB"},
	} {
		home.Write(name, test.content)
		contains(t, name, home.Exits(2, "plan", "--fleet", "fleet.yaml", "-f", name).Stderr, test.mention)
	}
	contains(t, "an array", home.Exits(2, "submit", "--array", "0-2147483647", "--", "true").Stderr, "more than 1000000 indices")
	contains(t, "reducers", home.Exits(2, "render", "vertex", "--image", "a", "--reducers", "2147483647", "--", "true").Stderr, "limits.gang_size")
}
