package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func put(t *testing.T, folder string, files map[string]string) string {
	t.Helper()
	err := os.MkdirAll(folder, 0o700)
	for name, text := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestOwnGroupsAreFoundUnderTheirMounts(t *testing.T) {
	proc := put(t, t.TempDir(), map[string]string{
		"cgroup": "3:cpu,cpuacct:/docker/c1/inner\n2:memory:/elsewhere\n1:pids:/../outside\n0::/system.slice/berth.service\n",
		"mountinfo": `30 20 0:26 / /cg/unified rw shared:9 - cgroup2 cgroup2 rw,nsdelegate
31 20 0:27 /docker/c1 /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 /docker/c1 /cg/memory rw - cgroup cgroup rw,memory
33 20 0:29 / /cg/pids rw - cgroup cgroup rw,pids
34 20 8:1 / / rw - ext4 /dev/sda1 rw
`,
	})
	want := map[string]string{"": "/cg/unified/system.slice/berth.service", "cpu": "/cg/cpu,cpuacct/inner", "cpuacct": "/cg/cpu,cpuacct/inner"}
	if diff := cmp.Diff(want, ownFolders(proc)); diff != "" {
		t.Errorf("folders (-want +got):\n%s", diff)
	}
}

// Plain files stand in for the kernel's here.
func TestLimitsAreSpelledForV2(t *testing.T) {
	root := t.TempDir()
	tree := &Tree{prefix: "berth-", unified: root, parents: map[string]string{"memory": root, "cpu": root, "pids": root}}
	folder := put(t, filepath.Join(root, "berth-job"), map[string]string{"memory.max": "", "cpu.weight": "", "cpu.max": "", "pids.max": "", "memory.events": "oom 1\noom_kill 0\n"})
	limits := Limits{CPUMilli: 2500, LimitCPU: true, MemoryBytes: 1 << 30, Processes: 99}
	if err := tree.Make("job", limits); err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]string{"memory.max": "1073741824", "cpu.weight": "250", "cpu.max": "250000 100000", "pids.max": "99"} {
		if got := read(folder, file); got != want {
			t.Errorf("%s is %q, want %q", file, got, want)
		}
	}
	group := tree.Plan("job", limits)
	if group.Unified != folder || len(group.Legacy) > 0 || group.RanOutOfMemory() {
		t.Errorf("the group is %+v, and out of memory is %t", group, group.RanOutOfMemory())
	}
	put(t, folder, map[string]string{"memory.events": "oom 1\noom_kill 1\n"})
	if !group.RanOutOfMemory() {
		t.Error("a kill went unnoticed")
	}
}
