//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// dockerHost is a machine with Docker, on which berth offers the example fleet.
type dockerHost struct {
	*berthtest.Home
	t      *testing.T
	daemon *dockertest.Daemon
}

func newDockerHost(t *testing.T, daemon *dockertest.Daemon) dockerHost {
	home := berthtest.New(t).Under(daemon.OnItsNetwork()...).With("DOCKER_HOST=" + daemon.Address)
	home.Settings(fmt.Sprintf("host_mounts: [{path: %q}]", home.Work))
	return dockerHost{Home: home, t: t, daemon: daemon}
}

func (h dockerHost) up(args ...string) *berthtest.Process {
	h.t.Helper()
	// A copy, since the checkout may be closed to an agent without root.
	fleet := filepath.Join(filepath.Dir(h.Work), "fleet.yaml")
	if err := os.WriteFile(fleet, []byte(h.Read(berthtest.Example("fleet.yaml"))), 0o644); err != nil {
		h.t.Fatal(err)
	}
	return h.Up(append([]string{"--fleet", fleet}, args...)...)
}

func (h dockerHost) step(name string, run func(*testing.T, dockerHost)) {
	h.t.Run(name, func(t *testing.T) { run(t, dockerHost{Home: h.For(t), t: t, daemon: h.daemon}) })
}

// job returns the flags for a script in the test image, which has the working folder at /work.
func (h dockerHost) job(script string, flags ...string) []string {
	spec := fmt.Sprintf("image: %s\nworkdir: /work\nmounts: [{source: %q, target: /work}]\ncommand: %q\n", dockertest.Image, h.Work, script)
	return append([]string{"-f", h.Write("job.yaml", spec)}, flags...)
}

func (h dockerHost) run(code int, flags ...string) berthtest.Result {
	h.t.Helper()
	return h.Exits(code, append([]string{"run"}, flags...)...)
}

// expectEnd returns a job's status once it has ended for this reason.
func (h dockerHost) expectEnd(id string, code events.Code, mentions ...string) events.Job {
	h.t.Helper()
	job := h.AwaitJob(id, "end", func(job events.Job) bool { return job.State.Final() })
	if job.Reason.Code != code {
		h.t.Fatalf("want the reason %s, got:\n%s%s", code, h.OK("status", id), h.OK("logs", id))
	}
	expectOutput(h.t, job.Reason.Message, mentions...)
	return job
}

func (h dockerHost) expectNothingLeft() {
	h.t.Helper()
	berthtest.Await(h.t, "the containers to be removed", func() bool { return len(h.daemon.Containers()) == 0 })
	berthtest.Await(h.t, "the tasks' files to be removed", func() bool {
		left, _ := filepath.Glob(filepath.Join(h.Path, "agents", "*", "*", "*")) // the pattern is valid
		return len(left) == 0
	})
}

const untilReleased = "echo yes >waiting; until [ -e release ]; do sleep 0.05; done; rm waiting release"

func TestContainers(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	h.Settings(fmt.Sprintf(`volumes:
  datasets: {hosts: {path: %q}}
  cache: {hosts: {docker: cache}}
  typo: {hosts: {docker: cahce}}
host_mounts: [{path: %q}]
`, filepath.Dir(h.Write("data: a,b/set", "samples\n")), h.Work))
	h.up()

	h.step("a gang of two meets", func(t *testing.T, h dockerHost) {
		// From a pipe, nc may see its peer close before it has anything to send.
		result := h.run(0, h.job(`if [ "$NODE_RANK" = 0 ]; then echo "welcome to $BERTH_NODE" >welcome; nc -l -p "$MASTER_PORT" <welcome
			else echo "rank $NODE_RANK of $NNODES calls" >call; until nc "$MASTER_ADDR" "$MASTER_PORT" <call 2>/dev/null; do sleep 0.05; done; fi`,
			"--nodes", "2", "--gpu", "H100:8", "--time", "1m")...)
		expectOutput(t, result.Stdout, "rank 1 of 2 calls", "welcome to h100-")
	})

	h.step("one process's failure stops the others", func(t *testing.T, h dockerHost) {
		result := h.run(7, h.job(`if [ $RANK = 1 ]; then until [ -e trapped ]; do sleep 0.05; done; exit 7; fi
			trap 'sleep 0.3; echo saved by $RANK of $WORLD_SIZE; exit' TERM; sleep 600 & touch trapped; wait`,
			"--gpu", "H100:2", "--processes", "per-gpu")...)
		expectOutput(t, result.Stdout, "saved by 0 of 2")
	})

	h.step("the example runs", func(t *testing.T, h dockerHost) {
		result := h.run(0, "-f", berthtest.Example("containers/gang.yaml"), "--image", dockertest.Image)
		expectOutput(t, result.Stdout, "rank 0 of 2", "rank 1 of 2")
	})

	h.step("shared memory is roomy unless the job says otherwise", func(t *testing.T, h dockerHost) {
		for flags, want := range map[string]events.Size{"": 170 * events.GB, "--memory=8GB": 8 * events.GB, "--shm=100MB": 100 * events.MB} {
			result := h.run(0, h.job(`df -Pk /dev/shm | awk 'NR == 2 {print $2}'`, strings.Fields("--gpu A100-40GB:4 "+flags)...)...)
			if got := strings.TrimSpace(result.Stdout); got != fmt.Sprint(int64(want)>>10) {
				t.Errorf("with %q, /dev/shm has %s KB, want %s", flags, got, want)
			}
		}
	})

	h.step("cores are limited only when asked for", func(t *testing.T, h dockerHost) {
		const quota = "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu.max 2>/dev/null | cut -d' ' -f1"
		if got := h.run(0, h.job(quota, "--cpu", "64.5")...).Stdout; got != "6450000\n" {
			t.Errorf("64.5 cores gave the quota %q", got)
		}
		if got := h.run(0, h.job(quota)...).Stdout; got != "-1\n" && got != "max\n" {
			t.Errorf("a job that asks for no cores has the quota %q", got)
		}
	})

	h.step("running out of memory is a reason", func(t *testing.T, h dockerHost) {
		const hog = "dd if=/dev/zero of=/dev/null bs=512M count=1"
		job := h.expectEnd(h.Submit(h.job(hog, "--memory", "64MB")...), events.CodeOutOfMemory, "ran out of memory", "64MB")
		if job.ExitCode == nil || *job.ExitCode != 137 {
			t.Errorf("the exit code is %v, want 137", job.ExitCode)
		}
		expectOutput(t, h.run(0, h.job(hog+"; echo survived $?", "--memory", "64MB")...).Stdout, "survived 137")
		h.expectEnd(h.Submit(h.job("exit 137", "--memory", "64MB")...), events.CodeTaskFailed)
	})

	h.step("a command replaces the entrypoint", func(t *testing.T, h dockerHost) {
		h.daemon.Build("own:1", "FROM "+dockertest.Image+`
RUN printf '#!/bin/sh\necho in bash\nexec sh "$@"\n' >/bin/bash && chmod +x /bin/bash
USER 1234
WORKDIR /tmp
ENV OWN=image NVIDIA_VISIBLE_DEVICES=all
ENTRYPOINT ["echo", "entry"]
CMD ["argument"]`, nil)
		for want, flags := range map[string][]string{
			"entry argument\n":                      nil,
			"list\n":                                {"--", "echo", "list"},
			"in bash\n1234 /tmp image void unset\n": {"--command", `touch "$BERTH_SCRATCH/file" && echo $(id -u) $PWD $OWN $NVIDIA_VISIBLE_DEVICES ${CALLERS-unset}`},
		} {
			if got := h.With("CALLERS=variable").OK(append([]string{"run", "--gpu", "1", "--image", "own:1"}, flags...)...); got != want {
				t.Errorf("with %q it printed %q, want %q", flags, got, want)
			}
		}
		expectOutput(t, h.run(127, "--image", "own:1", "--", "missing-program").Stderr, "missing-program")
	})

	h.step("output keeps its bytes", func(t *testing.T, h dockerHost) {
		result := h.run(0, h.job(`printf 'a\377\rb'; head -c 100000 /dev/zero`)...)
		if result.Stdout != "a\xff\rb"+strings.Repeat("\x00", 100000) {
			t.Errorf("it printed %.20q, %d bytes in all", result.Stdout, len(result.Stdout))
		}
	})

	h.step("mounts and volumes", func(t *testing.T, h dockerHost) {
		h.daemon.Docker("volume", "create", "cache")
		with := func(mounts, script string) []string {
			return []string{"-f", h.Write("mounts.yaml", "mounts: ["+mounts+"]"), "--image", dockertest.Image, "--nodes", "2", "--command", script}
		}
		const both = "{volume: datasets, target: /data, read_only: true}, {volume: cache, target: /cache}"
		h.run(0, with(both, "cp /data/set /cache/$NODE_RANK && ! touch /data/new")...)
		expectOutput(t, h.run(0, with(both, "cat /cache/1")...).Stdout, "samples")

		missing := filepath.Join(h.Work, "missing")
		for mounts, mention := range map[string]string{"{source: " + missing + ", target: /data}": missing, "{volume: typo, target: /data}": "no Docker volume cahce"} {
			if job := h.expectEnd(h.Submit(with(mounts, "true")...), events.CodeStartFailed, mention); job.StartedAt != nil {
				t.Errorf("with %s the job was started", mounts)
			}
		}
		if volumes := h.daemon.Docker("volume", "ls", "--quiet"); h.Exists(missing) || volumes != "cache\n" {
			t.Errorf("what was missing has been made; the volumes are %q", volumes)
		}
	})

	h.step("a stage fills a mount for the gang", func(t *testing.T, h dockerHost) {
		flags := h.job("cat staged", "--nodes", "2")
		h.Write("job.yaml", h.Read("job.yaml")+"stage: {command: echo fetched >staged}\n")
		if result := h.run(0, flags...); strings.Count(result.Stdout, "fetched") != 2 {
			t.Errorf("the gang printed %q", result.Stdout)
		}
	})

	h.step("a container that cannot start says why", func(t *testing.T, h dockerHost) {
		h.daemon.Build("stranger:1", "FROM "+dockertest.Image+"\nUSER stranger", nil)
		if job := h.expectEnd(h.Submit("--image", "stranger:1", "--", "true"), events.CodeStartFailed, "stranger"); job.ExitCode != nil {
			t.Errorf("it has the exit code %d", *job.ExitCode)
		}
		h.expectEnd(h.Submit("--image", dockertest.Image), events.CodeStartFailed, "command")
		h.expectEnd(h.Submit(h.job("true", "--memory", "1MB")...), events.CodeStartFailed, "memory")
		h.expectEnd(h.Submit("--image", "../containers", "--", "true"), events.CodeImagePull, "not an image's name")
	})

	h.step("a shell's children get the grace, and secrets are on no command line", func(t *testing.T, h dockerHost) {
		const secret = "value-of-the-secret"
		h.Reading(secret).OK("secret", "set", "TOKEN")
		h.Write("train.sh", `trap 'sleep 0.5; echo "saved with $TOKEN"; exit' TERM; echo yes >training; while :; do sleep 0.05; done`)
		id := h.Submit(h.job("sh train.sh; echo went on", "--secret", "TOKEN", "--grace", "1m")...)
		h.AwaitFile("training")
		processes, _ := filepath.Glob("/proc/*/cmdline") // the pattern is valid
		for _, path := range processes {
			if line, _ := os.ReadFile(path); strings.Contains(string(line), secret) { // it may have ended
				t.Errorf("the secret is in %q", line)
			}
		}
		h.OK("cancel", id)
		h.expectEnd(id, events.CodeCancelled)
		if got := h.OK("logs", id); got != "saved with "+secret+"\n" {
			t.Errorf("it printed %q", got)
		}
	})

	h.step("a container that someone else stops has not succeeded", func(t *testing.T, h dockerHost) {
		id := h.Submit(h.job(`trap 'exit 0' TERM; [ "$BERTH_ATTEMPT" = 2 ] || { echo yes >first; while :; do sleep 0.05; done; }`)...)
		h.AwaitFile("first")
		h.daemon.Docker("stop", h.daemon.Containers()[0])
		if job := h.expectEnd(id, events.CodeCompleted); len(job.Attempts) != 2 {
			t.Errorf("want a second attempt, got:\n%s", h.OK("status", id))
		}
	})

	h.step("a throwaway stack runs an image", func(t *testing.T, h dockerHost) {
		local := h.With("DOCKER_HOST=unix://" + filepath.Join(h.Temp, "none.sock"))
		if got := local.OK("run", "--local", "--docker", h.daemon.Address, "--image", dockertest.Image, "--", "echo", "hello"); got != "hello\n" {
			t.Errorf("it printed %q", got)
		}
	})

	h.expectNothingLeft()
}

func TestAgentWithoutRootClearsWhatRootWroteToScratch(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	const nobody = 65534
	for _, folder := range []string{filepath.Dir(h.Work), h.Work, h.Temp, h.Path, filepath.Join(h.Path, "config.yaml"), filepath.Dir(berthtest.Binary)} {
		if err := os.Chown(folder, nobody, 0); err != nil {
			t.Fatal(err)
		}
	}
	as := func(group int) *berthtest.Home {
		return h.Under(slices.Concat(h.daemon.OnItsNetwork(), []string{need(t, "setpriv"), fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", group), "--clear-groups", "--pdeathsig=keep"})...)
	}
	refused := as(nobody).Exits(125, "run", "--local", "--image", dockertest.Image, "--", "true")
	expectOutput(t, refused.Stderr, h.daemon.Address, "permission denied", "group")

	h.Home = as(0) // the socket's group
	h.up()
	h.run(0, "--image", dockertest.Image, "--command", `cd "$BERTH_SCRATCH" && mkdir -p a/b .c && touch a/b/file .c/file`)
	h.expectNothingLeft()
}
