package test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// variables reads what env -0 prints.
func variables(dump string) map[string]string {
	found := map[string]string{}
	for entry := range strings.SplitSeq(dump, "\x00") {
		if name, value, ok := strings.Cut(entry, "="); ok {
			found[name] = value
		}
	}
	return found
}

const unset = "(unset)"

func hasVariables(t *testing.T, what string, env, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for name := range want {
		got[name] = unset
		if value, found := env[name]; found {
			got[name] = value
		}
	}
	equal(t, what, got, want)
}

func TestAWorkerKnowsItsPlaceInTheGang(t *testing.T) {
	home := newStack(t, 2)
	// With other cards taken, the indices do not merely count from 0.
	home.AwaitState(home.Submit("--nodes", "2", "--gpu", "3", "--", "sleep", "600"), events.Running)
	id := home.Submit("--nodes", "2", "--gpu", "H100:2", "--grace", "45s", "--", "env", "-0")
	job := berthtest.JSON[events.Job](home, "wait", id)
	port := variables(home.OK("logs", id, "--rank", "0"))["MASTER_PORT"]
	if _, err := net.LookupPort("tcp", port); err != nil || port == "" {
		t.Errorf("MASTER_PORT is %q", port)
	}
	if own := variables(home.OK("logs", id, "--rank", "0"))["BERTH_PORT"]; own == port || len(own) != len(port) {
		t.Errorf("the chief's BERTH_PORT is %q, and MASTER_PORT is %q", own, port)
	}
	for _, task := range job.Attempts[0].Tasks {
		rank, ids := fmt.Sprint(*task.Rank), task.GPUs[0].ID+","+task.GPUs[1].ID
		want := map[string]string{
			"BERTH_JOB_ID": id, "BERTH_ATTEMPT": "1", "BERTH_POOL": "worker", "BERTH_GPU_IDS": ids,
			"BERTH_NODE_ADDRS": "127.0.0.1,127.0.0.1", "BERTH_REDUCER_ADDRS": "", "PWD": home.Work,
			"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": strings.ReplaceAll(ids, task.Node+"-gpu", ""),
			"PET_SHUTDOWN_TIMEOUT": "45",
		}
		for name, value := range map[string]string{"NODE_RANK": rank, "NNODES": "2", "NPROC_PER_NODE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} {
			want[name], want["PET_"+name] = value, value
		}
		hasVariables(t, "rank "+rank, variables(home.OK("logs", id, "--rank", rank)), want)
	}
	hasVariables(t, "without a GPU", variables(home.With("CUDA_VISIBLE_DEVICES=7").OK("run", "--", "env", "-0")),
		map[string]string{"CUDA_VISIBLE_DEVICES": "", "BERTH_GPU_IDS": "", "NPROC_PER_NODE": "1"})
}

func TestATaskInheritsTheCallersEnvironmentButNoCredentials(t *testing.T) {
	home := newHome(t, 1)
	home.With("OF_THE_STACK=yes").Up("--fleet", "fleet.yaml")
	config := home.Config()
	const odd = "two\nlines, = and \xff"
	caller := home.With(home.Credentials()...).With("CONDA_PREFIX=/envs/train", "ODD="+odd, "COLOUR=red", "NODE_RANK=9", "BERTH_JOB_ID=outer")

	dump := caller.OK("run", "--name", "heir", "--env", "COLOUR=blue", "--", "env", "-0")
	hasVariables(t, "inherited", variables(dump), map[string]string{
		"CONDA_PREFIX": "/envs/train", "ODD": odd, "COLOUR": "blue", "NODE_RANK": "0", "BERTH_JOB_ID": home.Job("heir").ID,
		"OF_THE_STACK": unset, "BERTH_HOME": unset,
	})
	lacks(t, "a task's environment", dump, "NATS_", "BERTH_TOKEN", config.NATSPassword, config.Token)

	for i := range 8 {
		caller = caller.With(fmt.Sprintf("LARGE_%d=%s", i, strings.Repeat("x", 120_000)))
	}
	contains(t, "too large an environment", caller.Exits(1, "submit", "--", "true").Stderr, "--clean-env")

	nothing := map[string]string{"CONDA_PREFIX": unset, "OF_THE_STACK": unset, "BERTH_HOME": unset, "NATS_PASSWORD": unset, "NODE_RANK": "0"}
	hasVariables(t, "--clean-env", variables(caller.OK("run", "--clean-env", "--", "env", "-0")), nothing)
	verdict := dial(t, home).request(nil, submitEvent("by-event", object{"command": []string{"env", "-0"}}))
	hasVariables(t, "sent as an event", variables(home.OK("logs", "--follow", verdict.Subject)), nothing)
}

func TestAVariablesNameAlonePassesTheCallersValue(t *testing.T) {
	home := newStack(t, 1).With("COLOUR=a=b c", "EMPTY=")
	dump := home.OK("run", "--clean-env", "--env", "COLOUR", "--env", "EMPTY", "--", "env", "-0")
	hasVariables(t, "passed", variables(dump), map[string]string{"COLOUR": "a=b c", "EMPTY": ""})
	contains(t, "unset", home.Exits(2, "submit", "--env", "ABSENT", "--", "true").Stderr, `"ABSENT" is not set here`)
}

func TestSecretsReachTheTaskAndNothingElse(t *testing.T) {
	const secret, inherited, shared = "value-of-the-secret-3141", "value-in-the-shell-2718", "value-of-the-team-1618"
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	contains(t, "an unknown secret", home.Exits(1, "submit", "--secret", "HF_TOKEN", "--", "true").Stderr, "berth secret set HF_TOKEN")
	lacks(t, "a value among the arguments", home.Exits(2, "secret", "set", "HF_TOKEN="+secret).Stderr, secret)
	home.Exits(2, "secret", "set", "HF_TOKEN")
	home.Reading(secret+"\n").OK("secret", "set", "HF_TOKEN")
	home.Reading(shared).OK("secret", "set", "--shared", "TEAM_TOKEN")

	// Secrets last through a restart.
	up.Kill(syscall.SIGKILL)
	up = home.Up("--fleet", "fleet.yaml")
	id := home.With("IN_THE_SHELL="+inherited).Submit("--secrets", "HF_TOKEN,TEAM_TOKEN",
		"--command", `printf '%s|' "$HF_TOKEN" "$IN_THE_SHELL" "$TEAM_TOKEN" > seen; touch written; `+untilFile("release"))
	home.AwaitFile("written")
	equal(t, "what the task saw", home.Read("seen"), secret+"|"+inherited+"|"+shared+"|")

	hidden := []string{secret, inherited, shared}
	for _, value := range hidden {
		// Whatever its offset, base64 of the value holds one of these.
		for shift := range 3 {
			hidden = append(hidden, base64.StdEncoding.EncodeToString([]byte(value[shift:shift+18])))
		}
	}
	lacks(t, "the events", home.OK("events", "--all"), hidden...)
	lacks(t, "the status", home.OK("status", "--json", id), hidden...)
	lacks(t, "the list", home.OK("secret", "list", "--json"), hidden...)
	lacks(t, "the stack's log", up.Stderr(), hidden...)
	lacks(t, "the output", home.Exits(0, "logs", id).String(), hidden...)
	lacks(t, "another job's environment", home.OK("run", "--", "env"), hidden...)
	caller := home.With("IN_THE_SHELL="+inherited, "HF_TOKEN="+secret)
	lacks(t, "render", caller.OK("render", "kubernetes", "--image", "example/a", "--secrets", "HF_TOKEN,TEAM_TOKEN", "--", "true"), hidden...)
	var commandLines string
	for _, pid := range append(home.Leftovers(), up.PID()) {
		commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
		commandLines += string(commandLine)
	}
	contains(t, "the command lines", commandLines, "supervise", "touch written")
	lacks(t, "the command lines", commandLines, hidden...)
	sawTheLog := false
	walkFiles(t, home.Path, func(path string, _ fs.FileInfo) {
		content := home.Read(path)
		lacks(t, path, content, hidden...)
		sawTheLog = sawTheLog || strings.Contains(content, events.TypeJobAccepted)
	})
	equal(t, "the search covered the log", sawTheLog, true)

	home.OK("secret", "remove", "HF_TOKEN")
	home.Exits(1, "secret", "remove", "HF_TOKEN")
	home.Exits(1, "submit", "--secret", "HF_TOKEN", "--", "true")
}

func walkFiles(t *testing.T, root string, visit func(path string, info fs.FileInfo)) {
	t.Helper()
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			visit(path, info)
		}
		return nil // the running stack may remove a file meanwhile
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestConcurrentGangsGetDistinctFreePorts(t *testing.T) {
	home := newStack(t, 2)
	const gangs = 6
	for i := range gangs {
		home.Submit("--nodes", "2", "--gpu", "1", "--command", fmt.Sprintf("f=port-%d-$NODE_RANK; %s; exec sleep 600", i, saveNumber("$MASTER_PORT", "$f")))
	}
	ports := map[int]bool{}
	for i := range gangs {
		port := awaitNumber(t, home, fmt.Sprintf("port-%d-0", i))
		equal(t, "the port of rank 1", awaitNumber(t, home, fmt.Sprintf("port-%d-1", i)), port)
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		ports[port] = true
	}
	equal(t, "distinct ports", len(ports), gangs)
}

func TestEachTaskHasAScratchFolderForAsLongAsItRuns(t *testing.T) {
	home := newHome(t, 2)
	home.Up("--fleet", "fleet.yaml", "--scratch", "fast-disk")
	folders := sortedLines(strings.NewReplacer("[0] ", "", "[1] ", "").Replace(home.Exits(0, "run", "--nodes", "2", "--command", `
		set -e; cd "$BERTH_SCRATCH"; [ -z "$(ls -A)" ]
		mkdir locked; touch locked/file; chmod 500 locked; ln -s "$OLDPWD/fleet.yaml" link; pwd -P`).Stdout))
	if len(folders) != 2 || folders[0] == folders[1] {
		t.Fatalf("want a folder for each rank, got %q", folders)
	}
	for _, folder := range folders {
		equal(t, "where it is", filepath.Dir(folder), filepath.Join(home.Work, "fast-disk"))
		equal(t, "it is left", home.Exists(folder), false)
	}
	equal(t, "the link's target is left", home.Exists("fleet.yaml"), true)
}
