package test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// train counts in ckpt/step, and waits in its first attempt.
const train = `#!/bin/sh
set -e
mkdir -p ckpt
echo "$(cat ckpt/step 2>/dev/null)+$BERTH_NODE" >ckpt/step
[ "$BERTH_ATTEMPT" = 1 ] && echo saved && exec sleep 600
echo "$(cat 'data/größe 大.txt' prepared) ${LEAKED:-clean}" >model.txt
ls -A . data empty
`

func TestAProjectIsSentResumesOnAnotherNodeAndItsResultComesBack(t *testing.T) {
	t.Parallel()
	server := berthtest.New(t)
	server.Settings(berthtest.SharedAccount)
	up := server.Up("--without", "agent")
	for _, node := range []string{"node-a", "node-b"} {
		host := berthtest.New(t)
		host.Settings(berthtest.SharedAccount)
		join(host, changeUser(t, server, "add", "--agent", node), node).AwaitReady()
	}
	laptop := berthtest.New(t).With("LEAKED=leaked")
	laptop.OK(append(strings.Fields(changeUser(t, server, "add", "user-b").Command)[1:], "--remote")...)
	laptop.Write("data/größe 大.txt", "42 ")
	laptop.Write("data/huge.bin", "ignored")
	laptop.Write(".gitignore", "*.bin\n")
	laptop.Write(".env", "TOKEN=secret")
	err := errors.Join(os.Chmod(laptop.Write("train.sh", train), 0o755),
		os.Mkdir(filepath.Join(laptop.Work, "empty"), 0o755), os.Symlink("train.sh", filepath.Join(laptop.Work, "run")))
	if err != nil {
		t.Fatal(err)
	}

	id := laptop.Submit("--setup", "echo setting up\nprintf ready >prepared", "--outputs", "ckpt,model.txt", "--", "./run")
	laptop.Write("train.sh", "changed after the submit")
	berthtest.Await(t, "a checkpoint", func() bool { return strings.Contains(laptop.OK("logs", id), "saved") })
	up.Kill(syscall.SIGKILL)
	up = server.Up("--without", "agent")
	first := laptop.Job(id).Attempts[0].Tasks[0].Node
	server.OK("node", "drain", first)
	laptop.OK("requeue", id)
	job := berthtest.JSON[events.Job](laptop, "wait", id)
	endedAs(t, job, events.Succeeded, events.CodeCompleted, 2)
	for _, attempt := range job.Attempts {
		t.Cleanup(func() { _ = os.RemoveAll(attempt.Tasks[0].Kept.Path) })
	}
	logs := laptop.OK("logs", id)
	contains(t, "the logs", logs, "setting up\n", "größe 大.txt", "empty:")
	lacks(t, "the logs", logs, "huge.bin", ".env")

	laptop.OK("cp", id+":model.txt", ".")
	equal(t, "the model", laptop.Read("model.txt"), "42 ready clean\n")
	steps := "+" + first + "+" + job.Attempts[1].Tasks[0].Node + "\n"
	lacks(t, "the second node", job.Attempts[1].Tasks[0].Node, first)
	laptop.OK("cp", id+":ckpt/", "saved")
	equal(t, "the checkpoint", laptop.Read("saved/step"), steps)
	contains(t, "a wrong path", laptop.Exits(1, "cp", id+":nothing", ".").Stderr, "its outputs are ckpt, model.txt")

	teammate := logIn(t, changeUser(t, server, "add", "user-c"))
	contains(t, "a teammate's copy", teammate.Exits(1, "cp", id+":", ".").Stderr, "only its user and admins")
	teammate.Write("job.yaml", "{command: cat train.sh, snapshot: '"+job.Spec.Snapshot+"'}")
	contains(t, "a teammate's job", teammate.Run("submit", "-f", "job.yaml").Stderr, "user-c has no snapshot")

	backup := filepath.Join(server.Work, "backup")
	server.OK("backup", backup)
	up.Kill(syscall.SIGTERM)
	restored := berthtest.New(t)
	restored.OK("restore", backup)
	restored.Up("--without", "agent")
	restored.OK("cp", id+":", "all")
	equal(t, "the checkpoint after a restore", restored.Read("all/ckpt/step"), steps)
}

func TestFilesSetupAndOutputs(t *testing.T) {
	home := newHome(t, 2)
	home.Settings(berthtest.SharedAccount + "storage: {files: 2MB}")
	home.Up("--fleet", "fleet.yaml")
	home.Write("project/a.txt", "sent\n")
	step := func(name string, run func(t *testing.T, home *berthtest.Home)) {
		t.Run(name, func(t *testing.T) { run(t, home.For(t)) })
	}

	step("an array gets the files, and leaves only what is new", func(t *testing.T, home *berthtest.Home) {
		home.OK("submit", "--name", "grid", "--array", "0-2", "--files", "project", "--outputs", "out",
			"--command", `echo $(cat a.txt) $BERTH_ARRAY_INDEX >out`)
		home.OK("wait", "grid")
		home.OK("cp", "grid[2]:out", "out-2")
		equal(t, "the output", home.Read("out-2"), "sent 2\n")
		kept, _ := os.ReadDir(home.Job("grid[2]").Attempts[0].Tasks[0].Kept.Path)
		equal(t, "the files that are kept", len(kept), 1)
		contains(t, "a copy of all", home.Run("cp", "grid:out", ".").Stderr, "several jobs")
		grid := home.Job("grid").ID
		equal(t, "a discard", home.OK("discard", "grid"), "discarded 21B of outputs of "+grid+"\n")
		equal(t, "a second one", home.OK("discard", "grid"), grid+" has no stored outputs\n")
		contains(t, "a copy after it", home.Exits(1, "cp", "--stored", "grid[2]:out", "again").Stderr, "discarded")
		running := home.Submit("--outputs", "out", "--cpu", "0", "--", "sleep", "600")
		_, err := home.Client().DiscardOutputs(t.Context(), running)
		contains(t, "a discard before the end", fmt.Sprint(err), "has not ended")
		home.OK("cancel", running)
	})
	step("a key repeats only with the same files", func(t *testing.T, home *berthtest.Home) {
		submit := []string{"--key", "once", "--files", "project/a.txt:b.txt", "--", "cat", "b.txt"}
		id := home.Submit(submit...)
		equal(t, "the repeat", home.Submit(submit...), id)
		home.OK("wait", id)
		home.Write("project/a.txt", "changed\n")
		contains(t, "other files", home.Run(append([]string{"submit"}, submit...)...).Stderr, "another spec")
		again := strings.TrimSpace(home.OK("rerun", id))
		home.OK("wait", again)
		equal(t, "a rerun's files", home.OK("logs", again), "sent\n")
	})
	step("every rank gets rank 0's outputs, which nothing empty replaces", func(t *testing.T, home *berthtest.Home) {
		id := home.Submit("--files", "project", "--outputs", "ckpt", "--nodes", "2", "--retries", "3", "--command", `
			case $BERTH_ATTEMPT.$NODE_RANK in
			[123].1) exec sleep 600;;
			1.0) mkdir ckpt; echo good >ckpt/model; exit 1;;
			2.0) rm -r ckpt; exit 1;;
			3.0) : >ckpt/model; exit 1;;
			*) grep good ckpt/model;;
			esac`)
		endedAs(t, berthtest.JSON[events.Job](home, "wait", id), events.Succeeded, events.CodeCompleted, 4)
	})
	step("a restored output replaces what was sent in its place", func(t *testing.T, home *berthtest.Home) {
		bash(home, "mkdir -p seeded/ckpt; cd seeded; echo x >ckpt/old; echo x >runs; ln -s /nowhere logs")
		id := home.Submit("--files", "seeded", "--outputs", "ckpt,logs,runs/1", "--retries", "1", "--command", `
			[ $BERTH_ATTEMPT = 1 ] || exec ls ckpt logs runs
			mv ckpt/old ckpt/new; rm logs runs; mkdir logs runs; echo x >logs/a; echo x >runs/1; exit 1`)
		home.OK("wait", id)
		equal(t, "the second attempt's files", home.OK("logs", id), "ckpt:\nnew\n\nlogs:\na\n\nruns:\n1\n")
	})
	step("a stored link that is named is followed", func(t *testing.T, home *berthtest.Home) {
		id := home.Submit("--outputs", "ckpt,best", "--command", `mkdir -p ckpt/e1; echo 1 >ckpt/e1/m; echo 2 >best
			cd ckpt; ln -s e1 latest; ln -s latest/m last; ln -s ../best top
			ln -s ../absent gone; ln -s /nowhere far; ln -s ../.. up; ln -s loop loop`)
		home.OK("wait", id)
		for _, name := range []string{"last", "latest/", "latest/m", "top"} {
			home.OK("cp", "--stored", id+":ckpt/"+name, "linked/")
		}
		for name, want := range map[string]string{
			"gone": `"absent", which is not stored`, "far": "escapes", "up": "escapes", "loop": "too many links",
		} {
			contains(t, name, home.Exits(1, "cp", "--stored", id+":ckpt/"+name, "linked/last").Stderr, want)
		}
		equal(t, "the copies", bash(home, "cd linked; cat last latest/m m top"), "1\n1\n1\n2\n")
	})
	step("absolute links within the working folder are stored as relative", func(t *testing.T, home *berthtest.Home) {
		id := home.Submit("--outputs", "latest,ckpt,via/m,via/absent", "--command", `mkdir -p runs/1 ckpt
			echo 1 >runs/1/m; echo 2 >ckpt/e1; ln -s $PWD/runs/1 latest; ln -s $PWD/runs/1 via; ln -s /nowhere ckpt/far
			ln -s $PWD/ckpt/e1 ckpt/last; ln -s $PWD/runs/1/m runs/1/own; ln -s $PWD/ckpt/e1 runs/1/other`)
		equal(t, "what is not stored", berthtest.JSON[events.Job](home, "wait", id).Attempts[0].Tasks[0].Kept.Unstored, "")
		home.OK("cp", "--stored", id+":", "absolute")
		equal(t, "the copy", bash(home, "cd absolute; cat via/m; readlink ckpt/last ckpt/far latest/own latest/other"),
			"1\ne1\n/nowhere\nm\n../ckpt/e1\n")
	})
	step("an earlier attempt's unstored output is told of, and can be copied", func(t *testing.T, home *berthtest.Home) {
		home.OK("submit", "--name", "twice", "--array", "0-0", "--outputs", "o", "--retries", "1", "--command",
			`[ $BERTH_ATTEMPT = 1 ] || exit 0; mkdir o; echo first >o/m; touch "o/$(printf '\377')"; exit 1`)
		contains(t, "the wait", home.Exits(0, "wait", "twice").Stderr, "attempt 1 were not stored", "cp --attempt 1")
		contains(t, "a plain copy", home.Exits(1, "cp", "twice[0]:o", ".").Stderr, "cp --attempt 1")
		home.OK("cp", "--attempt", "1", "twice[0]:o/m", "first")
		equal(t, "the copy", home.Read("first"), "first\n")
		contains(t, "a wrong attempt", home.Exits(1, "cp", "--attempt", "3", "twice[0]:o", ".").Stderr, "no attempt 3")
	})
	step("a setup shares a cache, and its failure is the task's", func(t *testing.T, home *berthtest.Home) {
		run := func(setup string) berthtest.Result {
			return home.Run("run", "--node", "node-1", "--setup", setup, "--", "echo", "it's $HOME")
		}
		equal(t, "the first job", run(`echo wheel >"$BERTH_CACHE/x"`).Stdout, "it's $HOME\n")
		failed := run(`cat "$BERTH_CACHE/x"; (exit 7); echo on`)
		equal(t, "the exit code", failed.Code, 7)
		equal(t, "the output", failed.Stdout, "wheel\n")
		contains(t, "the errors", failed.Stderr, "setup exited with code 7")
	})
	step("a remote home can send nothing, and inherits nothing", func(t *testing.T, home *berthtest.Home) {
		laptop := berthtest.New(t).With("LEAKED=leaked")
		laptop.OK(append(strings.Fields(changeUser(t, home, "add", "user-b").Command)[1:], "--remote")...)
		laptop.Write("here", "")
		equal(t, "the output", laptop.OK("run", "--files", "", "--command", "ls; echo ${LEAKED:-clean}"), "clean\n")
	})
	step("files that only another user has sent are read again", func(t *testing.T, home *berthtest.Home) {
		old := berthtest.Example("fleet.yaml")
		want := home.OK("run", "--files", old, "--", "cat", "fleet.yaml")
		other := home.With(logIn(t, changeUser(t, home, "add", "user-d")).Credentials()...)
		equal(t, "the other's copy", other.OK("run", "--files", old, "--", "cat", "fleet.yaml"), want)
	})
	step("bad input makes no job", func(t *testing.T, home *berthtest.Home) {
		if err := os.Truncate(home.Write("big/data.bin", ""), 5<<30); err != nil {
			t.Fatal(err)
		}
		for flags, want := range map[string]string{
			"--files big":                    `largest paths are "data.bin"`,
			"--files absent":                 "absent: there is no such file or folder",
			"--files project:../up":          "within the working folder",
			"--files project --workdir /tmp": "remove workdir",
			"--outputs /etc":                 "not within the working folder",
			"--outputs a,a/b":                "overlaps",
		} {
			result := home.Run(append(append([]string{"submit", "--name", "bad"}, strings.Fields(flags)...), "true")...)
			contains(t, flags, result.Stderr, want)
		}
		verdict := dial(t, home).request(nil, submitEvent("unsent", object{"command": "true", "files": "."}))
		contains(t, "files that were not sent", verdict.Refusal().Reason.Message, "have not been sent")
		lacks(t, "the jobs", home.OK("jobs", "--all"), "bad")
	})
	step("an output that cannot be stored stays on its node", func(t *testing.T, home *berthtest.Home) {
		id := home.Submit("--files", "project", "--outputs", "small,link,large",
			"--command", "echo ok >small; ln -s "+home.Write("outside", "private")+" link; head -c 3M /dev/urandom >large")
		kept := berthtest.JSON[events.Job](home, "wait", id).Attempts[0].Tasks[0].Kept
		contains(t, "the status", home.OK("status", id), "not stored", "link: ", "escapes", "large: ", "storage.files")
		equal(t, "what is kept", len(home.Read(filepath.Join(kept.Path, "large"))), 3<<20)
		contains(t, "the copy's warning", home.Exits(0, "cp", "--stored", id+":", "some").Stderr, "not stored")
		equal(t, "what is stored", bash(home, "ls some"), "small\n")
		contains(t, "the copy's note", home.Exits(0, "cp", id+":", "all").Stderr, "from the job's node")
		equal(t, "what is on the node", bash(home, "ls -F all; wc -c <all/large"), "a.txt\nlarge\nlink@\nsmall\n3145728\n")
	})
	step("what is no output is copied from the kept folder", func(t *testing.T, home *berthtest.Home) {
		id := home.Submit("--files", "project", "--nodes", "2", "--command",
			`mkdir plots; echo $NODE_RANK >plots/loss; mkfifo plots/pipe; ln -s plots/loss last; ln -s `+home.Work+` out`)
		home.OK("wait", id)
		home.OK("cp", id+":plots", ".")
		home.OK("cp", "--rank", "1", id+":last", "other")
		equal(t, "the copies", bash(home, "ls -F plots; cat plots/loss other"), "loss\n0\n1\n")
		for path, want := range map[string]string{
			"nothing": "no such file", "out/project": "escapes", "..": "within", "/etc": "within", "plots/pipe": "no file",
		} {
			contains(t, path, home.Exits(1, "cp", id+":"+path, "refused").Stderr, want)
		}
		equal(t, "a copy that was refused", home.Exists("refused"), false)
		teammate := logIn(t, changeUser(t, home, "add", "user-c"))
		contains(t, "a teammate's copy", teammate.Exits(1, "cp", "--rank", "1", id+":", ".").Stderr, "or an admin")

		berth, err := client.Connect(home.Config())
		natstest.Must(t, err)
		defer berth.Close()
		entered, err := session.Open(t.Context(), berth, events.SessionQuery{Job: id, Kept: true})
		natstest.Must(t, err)
		var said strings.Builder
		process, err := entered.Start(session.Command{Args: []string{"true"}, Stdout: io.Discard, Stderr: &said}, "")
		natstest.Must(t, err)
		_, _ = process.Wait()
		contains(t, "a command in the kept folder", said.String(), "only copies")
	})
}

func TestOutputsWaitForTheGatewayAndOutlastTheirAgent(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--without", "agent,gateway")
	gateway, agent := home.Serve("gateway"), home.Agent("--fleet", "fleet.yaml")
	release := filepath.Join(home.Work, "release")
	bash(home, "mkdir project; cd project; echo 1 | tee same moved old; echo 22 >new")
	id := home.Submit("--files", "project", "--outputs", "model", "--command",
		"echo weights >model; mv moved renamed; cp -p same copied; mv new old; "+untilFile(release))
	home.AwaitState(id, events.Running)
	facts := dial(t, home).subscribe("berth.event.>")
	gateway.Kill(syscall.SIGKILL)
	home.Write("release", "")
	facts(func(fact events.Event) bool { return fact.Type() == events.TypeAttemptStopping })
	agent.Kill(syscall.SIGKILL)
	home.Agent("--fleet", "fleet.yaml")
	home.Serve("gateway")
	home.OK("wait", id)
	home.OK("cp", id+":model", ".")
	equal(t, "the output", home.Read("model"), "weights\n")
	kept := home.Job(id).Attempts[0].Tasks[0].Kept.Path
	equal(t, "what is kept", bash(home, "ls "+kept), "copied\nmodel\nold\nrenamed\n")
}
