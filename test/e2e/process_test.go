//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// loadingTrainer needs more batches after SIGTERM than its workers can have fetched ahead.
const loadingTrainer = `import pathlib, signal, torch
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
if __name__ == "__main__":
    left = 200
    for step, batch in enumerate(torch.utils.data.DataLoader(range(10**9), num_workers=2)):
        if step == 10:
            pathlib.Path("ready").write_text(str(torch.get_num_threads()))
        left -= len(stopping)
        if left <= 0:
            torch.save(batch, "saved")
            break
`

func TestATrainerWithDataLoadersSavesWhenCancelled(t *testing.T) {
	need(t, "torchrun")
	for _, command := range []string{"cd . && python3 train.py | tee log; touch went-on", "torchrun train.py"} {
		t.Run(command, func(t *testing.T) {
			home := newHost(t, "127.0.0.1").Home
			home.Up("--fleet", home.Write("fleet.yaml", smallFleet))
			home.Write("train.py", loadingTrainer)
			id := home.Submit("--cpu", "1", "--grace", "10m", "--command", command)
			home.AwaitJob(id, "train", func(events.Job) bool { return home.Read("ready") != "" })
			home.OK("cancel", id)
			home.AwaitState(id, events.Cancelled)
			if !home.Exists("saved") || home.Exists("went-on") {
				t.Errorf("it did not save and stop:\n%s", home.Run("logs", id))
			}
			if threads := home.Read("ready"); threads != "1" {
				t.Errorf("PyTorch has %s threads for one core", threads)
			}
		})
	}
}

func TestAContainersProcessAndHome(t *testing.T) {
	t.Parallel()
	daemon := dockertest.New(t)
	daemon.Settings["default-ulimits"] = map[string]any{"nofile": map[string]any{"Name": "nofile", "Soft": 1024, "Hard": 2048}}
	daemon.Start()
	daemon.BuildImage()
	h := newDockerHost(t, daemon)
	h.Settings(unprivileged + fmt.Sprintf("host_mounts: [{path: %q}]", h.Work))
	h.up()
	// Started through busybox's own name, its shell is a program to berth.
	const train = `busybox sh -c 'sleep 600 & trap "sleep 1; kill -0 $! && touch saved; exit" TERM; touch ready; wait'`
	for name, args := range map[string][]string{
		"a string": h.job(train + "; touch went-on"),
		"a list": {"-f", h.Write("list.yaml", fmt.Sprintf(
			"{image: %s, workdir: /work, mounts: [{source: %q, target: /work}], command: [sh, -c, %q]}",
			dockertest.Image, h.Work, train+"; touch went-on"))},
	} {
		h.step(name+" saves", func(t *testing.T, h dockerHost) {
			id := h.Submit(append(args, "--grace", "10m")...)
			h.AwaitFile("ready")
			h.OK("cancel", id)
			h.expectEnd(id, events.CodeCancelled)
			if !h.Exists("saved") || h.Exists("went-on") {
				t.Errorf("it did not save and stop:\n%s", h.Run("logs", id))
			}
			natstest.Must(t, os.Remove(filepath.Join(h.Work, "ready")))
			natstest.Must(t, os.RemoveAll(filepath.Join(h.Work, "saved")))
		})
	}
	h.step("its home is kept, and it has open files and threads", func(t *testing.T, h dockerHost) {
		id := h.Submit(h.job(`echo $OMP_NUM_THREADS $(($(ulimit -n) > 2048)) >~/model.pt`, "--cpu", "3")...)
		kept := h.expectEnd(id, events.CodeCompleted).Attempts[0].Tasks[0].Kept
		expectPrivate(t, kept.Path, 2001)
		expectOutput(t, h.Read(kept.Path+"/model.pt"), "3 1\n")
	})
}

func TestWhatTheOwnersContainerWritesToItsHomeAndWorkdirIsKept(t *testing.T) {
	t.Parallel()
	daemon := dockertest.New(t)
	daemon.Start()
	daemon.BuildImage()
	h := newDockerHost(t, daemon)
	h.Settings(fmt.Sprintf("host_mounts: [{path: %q}]", h.Work))
	h.up()
	run := func(keys, script string) events.Kept {
		mounts := fmt.Sprintf("[{source: %q, target: /project/data}]", h.Work)
		spec := fmt.Sprintf("{image: %s, mounts: %s, command: %q, %s}", dockertest.Image, mounts, script, keys)
		return h.expectEnd(h.Submit("-f", h.Write("job.yaml", spec)), events.CodeCompleted).Attempts[0].Tasks[0].Kept
	}
	for keys, workdir := range map[string]string{"": "", "workdir: /project": "/project"} {
		kept := run(keys, `mkdir -p out /root/.cache /tmp; echo weights >out/model.pt; ln -s model.pt out/last; echo notes >/root/notes
			echo no >/root/.cache/blob; echo no >/tmp/junk; echo no >/project/data/mounted`)
		expectPrivate(t, kept.Path, 0)
		var files []string
		natstest.Must(t, filepath.WalkDir(kept.Path, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(path, kept.Path)+"="+strings.TrimSpace(h.Read(path)))
			}
			return err
		}))
		want := workdir + "/out/last=weights " + workdir + "/out/model.pt=weights /root/notes=notes"
		if got := strings.Join(files, " "); got != want {
			t.Errorf("with %q it has kept %s, want %s", keys, got, want)
		}
	}
	if kept := run("", "true"); kept.Path != "" {
		t.Errorf("of nothing, it has kept %s", kept.Path)
	}
}

func expectPrivate(t *testing.T, path string, uid uint32) {
	t.Helper()
	info, err := os.Stat(path)
	natstest.Must(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; owner != uid || info.Mode().Perm() != 0o700 {
		t.Errorf("%s belongs to %d, with the mode %s", path, owner, info.Mode())
	}
}

func TestKeptHomesGiveWayOldestFirst(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	home.Settings(unprivileged)
	scratch := filepath.Join(home.Work, "scratch")
	natstest.Must(t, os.Mkdir(scratch, 0o755))
	up := home.Under("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=40m tmpfs scratch && exec "$@"`, "sh").
		Up("--fleet", home.Write("fleet.yaml", smallFleet), "--scratch", scratch)
	write := func(size string) string {
		job := berthtest.JSON[events.Job](home, "wait", home.Submit("--command", "head -c "+size+" /dev/zero >~/model.pt"))
		path := job.Attempts[0].Tasks[0].Kept.Path
		if !strings.HasPrefix(path, scratch) {
			t.Fatalf("the home is kept at %q", path)
		}
		return fmt.Sprintf("/proc/%d/root%s", up.PID(), path)
	}
	small, oldest, newer := write("1K"), write("15M"), write("15M")
	expectPrivate(t, oldest, 2001)
	newest := write("8M")
	berthtest.Await(t, "the oldest to give way", func() bool { return !home.Exists(oldest) })
	for _, path := range []string{small, newer, newest} {
		if !home.Exists(path + "/model.pt") {
			t.Errorf("%s is gone too", path)
		}
	}
}
