//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

const (
	smallFleet   = "nodes: [{name: node, cpu: 8, memory: 8GB}]"
	unprivileged = "hosts: {accounts: {user-a: '2001:2001'}}\n"
	untilGo      = "until [ -e go ]; do sleep 0.05; done"
)

func TestTheOwnerKeepsTheirOwnFiles(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	natstest.Must(t, os.Chmod(home.Work, 0o700))
	home.Write("private", "mine\n")
	up := home.Up("--fleet", home.Write("fleet.yaml", smallFleet))
	expectOutput(t, home.OK("run", "--", "cat", "private"), "mine")
	expectOutput(t, home.OK("run", "--local", "--", "cat", "private"), "mine")
	expectOutput(t, up.Stderr(), "run as root")
}

func TestATaskCannotReadBerthsCredentials(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t).With("BERTH_SECRET_KEY=" + strings.Repeat("k", 52))
	home.Settings(unprivileged)
	up := home.Up("--fleet", home.Write("fleet.yaml", smallFleet))
	// An operator may have made the home, and left it open.
	natstest.Must(t, os.Chmod(home.Path, 0o755))
	home = home.With(home.Credentials()...)
	found := home.OK("run", "--command", fmt.Sprintf(`id -u; env; touch $BERTH_SCRATCH/file && echo scratch=$BERTH_SCRATCH
find %s -type f -size +0 -readable -printf 'can read %%p\n' 2>/dev/null
for pid in $PPID %d; do for file in environ maps fd/2; do head -c1 /proc/$pid/$file >/dev/null 2>&1 && echo can read $pid/$file; done; done; true`, home.Path, up.PID()))
	expectOutput(t, found, "2001\n", "\nscratch=/var/tmp/berth-")
	for _, secret := range []string{"can read", home.Getenv("NATS_PASSWORD"), home.Getenv("BERTH_TOKEN"), home.Getenv("BERTH_SECRET_KEY")} {
		if strings.Contains(found, secret) {
			t.Errorf("the task found %q:\n%s", secret, found)
		}
	}
	_, scratch, _ := strings.Cut(found, "\nscratch=")
	if home.Exists(strings.TrimSpace(scratch)) {
		t.Errorf("the scratch folder %s is left", scratch)
	}
}

func TestPlainProcessesAreHeldToTheirLimits(t *testing.T) {
	t.Parallel()
	h := dockerHost{Home: berthtest.New(t), t: t}
	h.Settings("hosts: {cgroups: always, processes: 16, accounts: {user-a: '2001:2001'}}")
	flags := []string{"--fleet", h.Write("fleet.yaml", smallFleet)}
	up := h.Up(flags...)

	const hog = "dd if=/dev/zero of=/dev/null bs=256M count=1"
	h.expectEnd(h.Submit("--memory", "32MB", "--command", hog), events.CodeOutOfMemory, "ran out of memory", "32MB")
	h.expectEnd(h.Submit("--memory", "32MB", "--command", "kill -9 $$"), events.CodeTaskFailed)
	h.run(0, "--command", hog)
	if result := h.Run("run", "--", "sh", "-c", "for i in $(seq 32); do sleep 600 & done"); result.Code == 0 || !strings.Contains(result.Stderr, "fork") {
		t.Errorf("32 processes gave %s", result)
	}

	// This one's child can be found by nothing but its cgroup, once the supervisor and the agent are gone.
	id := h.Submit("--cpu", "1.5", "--requeue=false", "--command", `(env -i setsid sleep 600 & echo $! $PPID >pids.new); mv pids.new pids`+"; exec sleep 600")
	h.AwaitFile("pids")
	var stray, supervisor int
	_, err := fmt.Sscan(h.Read("pids"), &stray, &supervisor)
	natstest.Must(t, err)
	folders := cgroupsOf(h.Home, stray, id)
	var limits string
	for _, folder := range folders {
		limits += h.Read(folder+"/cpu.cfs_quota_us") + h.Read(folder+"/cpu.max")
	}
	expectOutput(t, limits, "150000")
	if own := cgroupsOf(h.Home, supervisor, id); len(own) > 0 {
		t.Errorf("the supervisor is in %q", own)
	}
	h.AwaitState(id, events.Running)
	up.Kill(syscall.SIGKILL)
	natstest.Must(t, syscall.Kill(supervisor, syscall.SIGKILL))
	h.Up(flags...)
	h.expectEnd(id, events.CodeTaskLost)
	if berthtest.Alive(stray) {
		t.Error("a process has outlived its task")
		_ = syscall.Kill(stray, syscall.SIGKILL)
	}
	for _, folder := range folders {
		if h.Exists(folder) {
			t.Errorf("%s is left", folder)
		}
	}
}

// cgroupsOf returns the folders of a job's cgroups that a process is in.
func cgroupsOf(home *berthtest.Home, pid int, job string) (folders []string) {
	for line := range strings.Lines(home.Read("/proc/" + strconv.Itoa(pid) + "/cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(fields[2], job) {
			folders = append(folders, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
		}
	}
	return folders
}

func TestAFullDiskLosesNoExitCode(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Up("--without", "agent")
	host := berthtest.New(t).With(home.Credentials()...)
	natstest.Must(t, os.Mkdir(host.Path, 0o700))
	agent := host.Under("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=2m tmpfs "$BERTH_HOME" && exec "$@"`, "sh").
		Agent("--fleet", host.Write("fleet.yaml", smallFleet))
	filler := fmt.Sprintf("/proc/%d/root%s/filler", agent.PID(), host.Path)

	id := home.Submit("--command", "echo before; "+untilGo+"; head -c 2M /dev/zero; echo last words; exit 7")
	berthtest.Await(t, "the first line", func() bool { return home.Run("logs", id).Stdout == "before\n" })
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); err == nil {
		t.Fatal("the disk did not fill")
	}
	expectOutput(t, home.Exits(125, "run", "--requeue=false", "--", "true").Stderr, "no space left")
	home.Write("go", "")
	home.Exits(7, "wait", id)
	logs := home.Exits(0, "logs", id)
	expectOutput(t, logs.Stderr, "are missing here")
	expectOutput(t, logs.Stdout, "last words")
	natstest.Must(t, os.Remove(filler))
	expectOutput(t, home.OK("run", "--", "echo", "again"), "again")
}

func TestContainersAreNotRootAndMountOnlyWhatIsAllowed(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	root := filepath.Dir(h.Work)
	h.Settings(unprivileged + fmt.Sprintf("limits: {output: 1MB}\nhost_mounts: [{path: %q}, {path: %q, read_only: true}]", h.Work, root))
	up := h.up()
	mounting := func(source string, flags ...string) string {
		spec := fmt.Sprintf("{image: %s, command: ls /m, mounts: [{source: %q, target: /m, read_only: true}]}", dockertest.Image, source)
		return h.Submit(append(flags, "-f", h.Write("mounts.yaml", spec))...)
	}
	expectOutput(t, h.run(0, h.job(`touch $HOME/file made; id -u; grep NoNewPrivs /proc/self/status`)...).Stdout, "2001\n", "NoNewPrivs:\t1")
	flood, size := berthtest.Flood(8 << 20)
	loud := h.Submit(h.job(flood)...)
	h.OK("wait", loud)
	berthtest.Await(t, "the middle to go", func() bool { return h.Exits(0, "logs", loud).Missing() > 0 })
	h.Exits(0, "logs", loud).ExpectEnds(t, size)

	natstest.Must(t, os.Symlink(h.Temp, filepath.Join(h.Work, "out")))
	natstest.Must(t, os.Symlink(".", filepath.Join(h.Work, "in")))
	h.expectEnd(mounting(h.Work+"/in"), events.CodeCompleted)
	h.expectEnd(mounting(h.Work+"/out"), events.CodeStartFailed, "a link leads")
	for _, source := range []string{root, h.Path, h.Path + "/agents"} {
		h.expectEnd(mounting(source), events.CodeStartFailed, "would expose")
	}

	first := h.Submit("--command", untilGo)
	queued := mounting(h.Work, "--after", first)
	up.Kill(syscall.SIGTERM)
	h.Settings(unprivileged)
	h.up()
	h.Write("go", "")
	h.expectEnd(queued, events.CodeStartFailed, "no longer")
}
