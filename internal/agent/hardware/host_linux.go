package hardware

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func readHost(k kernel, cpus int) (Host, error) {
	kib := positive(strings.TrimSuffix(field(k.text("proc/meminfo"), "MemTotal"), " kB"))
	if kib == 0 {
		return Host{}, errors.New("reading the size of memory: no MemTotal in /proc/meminfo")
	}
	host := Host{CPUMilli: int64(cpus) * 1000, MemoryBytes: kib * 1024}
	for _, dir := range k.cgroupDirs() {
		quota, period, _ := strings.Cut(k.text(dir, "cpu.max"), " ")
		host.limitCPU(quota, period)
		host.limitCPU(k.text(dir, "cpu.cfs_quota_us"), k.text(dir, "cpu.cfs_period_us"))
		host.limitMemory(k.text(dir, "memory.max"))
		host.limitMemory(k.text(dir, "memory.limit_in_bytes"))
	}
	return host, nil
}

// cgroupDirs returns this process's cgroups, of either version, and all their
// ancestors, whose limits bind too. Some may not exist: a container often has
// its own cgroup mounted as the root.
func (k kernel) cgroupDirs() []string {
	var dirs []string
	for line := range strings.Lines(k.text("proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) != 3 {
			continue
		}
		var mounts []string
		switch controllers := strings.Split(parts[1], ","); {
		case parts[1] == "", slices.Contains(controllers, "memory"): // version 2 names none
			mounts = []string{parts[1]}
		case slices.Contains(controllers, "cpu"):
			mounts = []string{parts[1], "cpu"}
		}
		for _, mount := range mounts {
			for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
				dirs = append(dirs, path.Join("sys/fs/cgroup", mount, group))
				if group == "/" {
					break
				}
			}
		}
	}
	return dirs
}

func (h *Host) limitCPU(quota, period string) {
	if q, p := positive(quota), positive(period); q > 0 && p > 0 {
		h.CPUMilli = min(h.CPUMilli, max(1, q*1000/p))
	}
}

func (h *Host) limitMemory(limit string) {
	if bytes := positive(limit); bytes > 0 {
		h.MemoryBytes = min(h.MemoryBytes, bytes)
	}
}

// positive returns 0 for "max", "-1" and the other ways to say "no limit".
func positive(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0
	}
	return n
}

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Frsize) } //nolint:unconvert // it is narrower on 32-bit systems
