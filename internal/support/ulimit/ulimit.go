// Package ulimit carries a caller's umask and soft resource limits to a task, as sbatch does.
package ulimit

import (
	"fmt"
	"math"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Variable has what Describe returns, in a job's inherited environment. The task does not get it.
const Variable = "BERTH_ULIMITS"

// MostOpenFiles is what a task without a caller gets, if the host allows it.
const MostOpenFiles = 1 << 20

// hosts as a floor says that a caller can only raise the limit.
const hosts = math.MaxUint64

// A login node's caps on time, memory and processes would break a job, and berth has keys for those.
var limits = []struct {
	name     string
	resource int
	floor    uint64
}{
	{"core", unix.RLIMIT_CORE, 0},
	{"fsize", unix.RLIMIT_FSIZE, 0},
	{"nofile", unix.RLIMIT_NOFILE, 64}, // with fewer, the start itself would fail
	{"stack", unix.RLIMIT_STACK, 256 << 10},
	{"as", unix.RLIMIT_AS, hosts},
	{"cpu", unix.RLIMIT_CPU, hosts},
	{"data", unix.RLIMIT_DATA, hosts},
	{"memlock", unix.RLIMIT_MEMLOCK, hosts},
	{"nproc", unix.RLIMIT_NPROC, hosts},
}

// Describe returns the settings that this process was started with, like "umask=18,core=0,nofile=1024".
func Describe() string { return described() }

var described = sync.OnceValue(func() string {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	text := fmt.Sprint("umask=", mask)
	if runtime.GOOS != "linux" {
		return text // another system's limits, such as 256 open files, say nothing of what a job needs
	}
	for _, limit := range limits {
		var own syscall.Rlimit
		if syscall.Getrlimit(limit.resource, &own) != nil {
			continue
		}
		if limit.resource == unix.RLIMIT_NOFILE && own.Cur == own.Max-1 {
			// Go has raised this one, and shows the original only to a child.
			printed, _ := exec.Command("/bin/sh", "-c", "ulimit -n").Output() //nolint:noctx // it ends at once
			_, _ = fmt.Sscan(string(printed), &own.Cur)                       // without a shell, the raised one goes
		}
		text += fmt.Sprintf(",%s=%d", limit.name, own.Cur)
	}
	return text
})

// OpenFiles is MostOpenFiles within this process's hard limit.
func OpenFiles() uint64 {
	var own syscall.Rlimit
	_ = syscall.Getrlimit(unix.RLIMIT_NOFILE, &own) // it fails only for an unknown resource
	return min(own.Max, MostOpenFiles)
}

// Apply gives this process the described settings, within its hard limits, until undo is called.
// What it cannot read or set stays as it is.
func Apply(description string) (undo func()) {
	wanted := map[string]uint64{"nofile": MostOpenFiles}
	for entry := range strings.SplitSeq(description, ",") {
		name, text, _ := strings.Cut(entry, "=")
		if value, err := strconv.ParseUint(text, 10, 64); err == nil {
			wanted[name] = value
		}
	}
	var steps []func()
	if mask, given := wanted["umask"]; given {
		before := syscall.Umask(int(mask & 0o777))
		steps = append(steps, func() { syscall.Umask(before) })
	}
	for _, limit := range limits {
		var own syscall.Rlimit
		value, given := wanted[limit.name]
		if !given || syscall.Getrlimit(limit.resource, &own) != nil {
			continue
		}
		changed := syscall.Rlimit{Cur: min(max(value, min(limit.floor, own.Cur)), own.Max), Max: own.Max}
		// Until the limit on open files has been set, Go gives a child the one that this process began with.
		if (changed != own || limit.resource == unix.RLIMIT_NOFILE) &&
			syscall.Setrlimit(limit.resource, &changed) == nil {
			steps = append(steps, func() { _ = syscall.Setrlimit(limit.resource, &own) })
		}
	}
	return func() {
		for _, step := range steps {
			step()
		}
	}
}
