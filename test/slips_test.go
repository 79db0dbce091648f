package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

// These tests are about slips that must not pass in silence.

func TestAResultThatCannotBeWrittenIsAnError(t *testing.T) {
	home := newStack(t, 1)
	for _, command := range []string{"submit -- true", "jobs --all", "env", "version", "user add user-b", "team list", "--help"} {
		result := home.Under("bash", "-c", `exec "$@" > /dev/full`, "bash").Exits(1, strings.Fields(command)...)
		contains(t, command, result.Stderr, "no space left")
	}
}

func TestAKeyWithoutAValueIsRefused(t *testing.T) {
	home := newHome(t, 1)
	for text, field := range map[string]string{"resources:\n  gpu:\n": "resources.gpu", "time:\n": "time", "image:\n": "image", "after:\n": "after"} {
		result := home.Exits(2, "plan", "--fleet", "fleet.yaml", "-f", home.Write("job.yaml", "command: 'true'\n"+text))
		contains(t, field, result.Stderr, field+": the value is missing")
	}
	home.OK("plan", "--fleet", "fleet.yaml", "-f", home.Write("job.yaml", "command: 'true'\nenv:\n  # A: b\ntags:\nresources:\n"))
	home.Exits(2, "plan", "--fleet", "fleet.yaml", "--gpu", "", "--", "true")
	contains(t, "a setting", home.Exits(2, "up", "--config", home.Write("config.yaml", "defaults:\n  time:\n")).Stderr, "the value is missing")
}

func TestAWorkdirUnderTildeIsInTheHomeFolder(t *testing.T) {
	home := newStack(t, 1)
	home.Write("own/p/file", "found")
	home = home.With("HOME=" + filepath.Join(home.Work, "own"))
	equal(t, "the output", home.OK("run", "--workdir", "~/p", "--", "cat", "file"), "found")
	contains(t, "another's home", home.Exits(2, "submit", "--workdir", "~other/p", "--", "true").Stderr, "only a shell")
}

func TestStatusShowsWhereEachArgumentEnds(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--paused", "--", "python", "-c", "print(1, 2)", "", "--lr=3")
	contains(t, "the status", home.OK("status", id), ` python -c 'print(1, 2)' '' --lr=3`)
}

func TestASlipInANameOrANumberIsPointedOut(t *testing.T) {
	admin, member := newUsers(t, "vision")
	for _, command := range []string{
		"jobs --team visoin", "usage --team visoin", "events --team visoin", "cancel --team visoin",
		"reserve create r --for 1h --team visoin --dry-run", "team set visoin --weight 2",
	} {
		contains(t, command, admin.Run(strings.Fields(command)...).Stderr, "did you mean vision?")
	}
	contains(t, "a new user's team", admin.Run("user", "add", "user-c", "--team", "dxfault").Stderr, "did you mean default?")
	equal(t, "a new team", admin.Exits(0, "team", "set", "speech", "--weight", "2").Stderr, "berth: speech is a new team\n")
	contains(t, "one with its first user", admin.Exits(0, "user", "add", "user-d", "--team", "robots").Stderr, "berth: robots is a new team\n")
	contains(t, "a user", admin.Run("usage", "--user", "usr-b").Stderr, "did you mean user-b?")
	contains(t, "a member", member.Run("usage", "--team", "default").Stderr, "only an admin")
	equal(t, "a team that exists", admin.Run("usage", "--team", "vision").Stderr, "")

	equal(t, "a quota that can be kept", admin.Exits(0, "team", "set", "vision", "--quota", "H100=6").Stderr, "")
	contains(t, "one that cannot", admin.Exits(0, "team", "set", "default", "--quota", "h100=4").Stderr, "H100=10, and the fleet has 8")
	contains(t, "help", admin.Exits(2, "help", "sumbit").Stderr, `no command "sumbit"`)
	admin.OK("help", "reserve", "create")
}

func TestARateForAnUnknownModelIsPointedOut(t *testing.T) {
	home := newHome(t, 1)
	home.Settings("gpu_rates: {H1000: 2, H100: 2, any: 1}")
	said := home.Up("--fleet", "fleet.yaml").Stderr()
	contains(t, "the start", said, "no model H1000")
	equal(t, "the warnings", strings.Count(said, "gpu_rates"), 1)
}

func TestAZoneIsReadRightOrRefused(t *testing.T) {
	home := newStack(t, 1)
	year := time.Now().Year() + 1
	start := fmt.Sprintf("%d-07-04 09:00", year)
	for zone, hour := range map[string]int{"JST-9": 0, "Asia/Tokyo": 0, ":Asia/Tokyo": 0, "CET-1CEST,M3.5.0,M10.5.0/3": 7, "<+03>-3": 6, "EST5": 14, "UTC0": 9, "": 9} {
		there, want := home.With("TZ="+zone), time.Date(year, 7, 4, hour, 0, 0, 0, time.UTC)
		equal(t, "a reservation in "+zone, reserve(there, "create", "r", "--start", start, "--for", "1h", "--dry-run").Start, want)
		equal(t, "a job in "+zone, there.Job(there.Submit("--not-before", start, "--", "true")).Spec.NotBefore, events.At(want))
	}
	for _, zone := range []string{"Asia/Tokio", "JST", "UTC+9"} {
		there := home.With("TZ=" + zone)
		for _, command := range [][]string{{"reserve", "create", "r", "--for", "1h", "--start"}, {"usage", "--since"}, {"submit", "--command", "true", "--not-before"}} {
			contains(t, command[0]+" in "+zone, there.Exits(2, append(command, start)...).Stderr, "TZ="+zone, "give an offset")
		}
		there.OK("reserve", "create", "r", "--start", "+1h", "--for", "1h", "--dry-run")
	}
}

func TestHugeInputIsRefusedWithinTwoGigabytes(t *testing.T) {
	home := newHome(t, 1)
	capped := home.Under("bash", "-c", `ulimit -d 2000000 && exec "$@"`, "bash")
	home.Write("jobs.jsonl", `{"at": 0, "duration": 60, "spec": {"resources": {"gpu": 1}}}`)
	for name, text := range map[string]string{
		"nodes.yaml": "nodes:\n" + strings.Repeat("- {name: node, cpu: 1, memory: 1GB}\n", 60<<20/36),
		"dense.yaml": "nodes: [" + strings.Repeat("a,", 30<<20) + "]",
		"dense.json": `{"nodes": [` + strings.Repeat("0,", 30<<20) + "0]}",
	} {
		contains(t, name, capped.Exits(2, "sim", "--jobs", "jobs.jsonl", "--fleet", home.Write(name, text)).Stderr, "which is the limit")
	}
	contains(t, "no end", capped.Exits(2, "sim", "--fleet", "fleet.yaml", "--jobs", "/dev/urandom").Stderr, "larger than")
	contains(t, "no end", capped.Exits(2, "sim", "--fleet", "fleet.yaml", "--jobs", "/dev/zero").Stderr, "larger than")
}

func TestALoginFromAnEndlessStreamEnds(t *testing.T) {
	newHome(t, 1).Under("bash", "-c", `exec timeout 20 "$@" < /dev/zero`, "bash").Exits(2, "login", "-")
}

func TestAnEmptyFlagIsPointedOutUnlessItTakesAKeyOutOfAFile(t *testing.T) {
	home := newStack(t, 1)
	for _, flag := range []string{"--image", "--reservation", "--not-before", "--workdir"} {
		contains(t, flag, home.Exits(0, "submit", flag, "", "--", "true").Stderr, flag+" is empty")
	}
	contains(t, "a start", home.Exits(0, "reserve", "create", "r", "--start", "", "--for", "1h", "--dry-run").Stderr, "--start is empty")
	equal(t, "beside a file", home.Exits(0, "submit", "--image", "", "-f", home.Write("job.yaml", "command: 'true'\nimage: busybox\n")).Stderr, "")
}
