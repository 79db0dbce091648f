package test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// completions are the words that a shell's script would get for the last of a line's.
func completions(home *berthtest.Home, line string) (words []string) {
	for offered := range strings.Lines(home.OK(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...)) {
		if offered[0] != ':' {
			words = append(words, strings.TrimSpace(offered))
		}
	}
	return slices.Sorted(slices.Values(words))
}

func TestCompletionOffersTheNamesOfAStack(t *testing.T) {
	home := newHome(t, 2)
	up := home.Up("--fleet", "fleet.yaml")
	ended := home.Submit("--name", "ended", "--", "true")
	home.OK("wait", ended)
	live, odd := home.Submit("--name", "live", "--", "sleep", "600"), home.Submit("--name", "$(touch owned) *", "--", "sleep", "600")
	home.AwaitState(live, events.Running)
	home.OK("team", "set", "vision", "--weight", "2")
	home.OK("reserve", "create", "spring-run", "--nodes", "1", "--start", "+1d", "--for", "1h")

	for line, want := range map[string][]string{
		"logs ":                       {ended, "ended", live, "live", odd},
		"cancel live ":                {live, odd},
		"submit --after ended,live":   {"ended,live"},
		"node drain node-1 ":          {"node-2"},
		"gpu clear node-2 node-2-gpu": {"node-2-gpu0", "node-2-gpu1", "node-2-gpu2", "node-2-gpu3", "node-2-gpu4", "node-2-gpu5", "node-2-gpu6", "node-2-gpu7"},
		"reserve release ":            {"spring-run"},
		"run --reservation ":          {"spring-run"},
		"team show v":                 {"vision"},
		"events --team ":              {"default", "vision"},
		"user rotate ":                {berthtest.User},
		"run --gpu ":                  {"H100", "H100-80GB"},
		"usage --by team,m":           {"team,model"},
		"events --type job.pl":        {"job.placed"},
		"schema open":                 {"openapi"},
		"status live ":                {live, odd, ended, "ended"},
		"reserve create ":             nil,
	} {
		slices.Sort(want)
		// A completion gives up on a slow answer.
		berthtest.Await(t, "berth "+line+" to offer "+strings.Join(want, ", "), func() bool { return slices.Equal(completions(home, line), want) })
	}

	up.Signal(syscall.SIGSTOP)
	equal(t, "what a frozen stack offers", completions(home, "logs "), nil)
	up.Kill(syscall.SIGKILL)
	equal(t, "what no stack offers", completions(home, "logs "), nil)
	contains(t, "the catalogue's models", strings.Join(completions(home, "run --gpu H"), " "), "H100", "H200")
}

func TestVersionAndCompletionAreInTheHelp(t *testing.T) {
	home := newHome(t, 1)
	contains(t, "the help", home.OK("--help"), "\n  completion ", "\n  version ")
	build := berthtest.JSON[object](home, "version")
	hasFields(t, "the version", build, "version go platform")
	contains(t, "berth version", home.OK("version"), "berth "+build["version"].(string)+"\n")
	contains(t, "berth --version", home.OK("--version"), build["version"].(string))
	contains(t, "an unknown shell", home.Exits(2, "completion", "ksh").Stderr, `no command "berth completion ksh"`)
}
