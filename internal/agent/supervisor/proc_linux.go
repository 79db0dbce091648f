package supervisor

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"golang.org/x/sys/unix"
)

// identity tells a process from a later one with the same pid.
type identity struct {
	pid        int
	startTicks uint64 // clock ticks since boot
}

// process is what /proc/PID/stat says.
type process struct {
	identity
	parent, group, session int
	// dead means a zombie, which holds nothing but its pid.
	dead bool
	// stopped means by a signal or by a debugger.
	stopped bool
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

var knownBoot atomic.Pointer[string]

func bootID() (string, error) {
	if id := knownBoot.Load(); id != nil {
		return *id, nil
	}
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	id := string(bytes.TrimSpace(text))
	if err == nil {
		knownBoot.Store(&id)
	}
	return id, err
}

func readProcess(pid int) (process, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return process{}, err
	}
	return describeProcess(proc)
}

func describeProcess(proc procfs.Proc) (process, error) {
	stat, err := proc.Stat()
	if err != nil {
		return process{}, err
	}
	return process{
		identity: identity{pid: proc.PID, startTicks: stat.Starttime},
		parent:   stat.PPID,
		group:    stat.PGRP,
		session:  stat.Session,
		stopped:  stat.State == "T" || stat.State == "t",
		// A process shows as a zombie once its first thread has exited.
		dead: (stat.State == "Z" || stat.State == "X") && stat.NumThreads <= 1,
	}, nil
}

// isGoneOrHidden says whether an error from /proc means that the process has gone
// or is hidden from this user.
func isGoneOrHidden(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, os.ErrPermission)
}

// listProcesses scans /proc. With an error it still returns all that it read.
func listProcesses() ([]process, error) {
	procs, failure := procfs.AllProcs()
	var all []process
	for _, proc := range procs {
		if found, err := describeProcess(proc); err == nil {
			all = append(all, found)
		} else if !isGoneOrHidden(err) {
			failure = err
		}
	}
	return all, failure
}

// withDescendants returns the processes that isRoot picks and all below them,
// parents first.
func withDescendants(all []process, isRoot func(process) bool) []process {
	var tree []process
	children := make(map[int][]process)
	for _, p := range all {
		if isRoot(p) {
			tree = append(tree, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].pid]...)
	}
	return tree
}

// signal sends signals to this very process, and says whether it still exists.
func (id identity) signal(signals ...unix.Signal) bool {
	// A pidfd opened before the check cannot come to mean another process.
	pidfd, err := unix.PidfdOpen(id.pid, 0)
	pinned := err == nil
	if pinned {
		defer func() { _ = unix.Close(pidfd) }()
	}
	if now, err := readProcess(id.pid); err != nil || now.identity != id {
		return false
	}
	for _, signal := range signals {
		// Whatever resists a signal is still there for the next scan.
		if pinned {
			_ = unix.PidfdSendSignal(pidfd, signal, nil, 0)
		} else {
			_ = unix.Kill(id.pid, signal)
		}
	}
	return true
}

// killAll sends SIGKILL to processes, and to each of their groups that ownsGroup
// vouches for. A group takes a signal atomically, so no fork in it escapes.
func killAll(processes []process, ownsGroup func(process) bool) {
	killed := make(map[int]bool)
	for _, p := range processes {
		if p.signal(unix.SIGKILL) && p.group > 1 && !killed[p.group] && ownsGroup(p) {
			killed[p.group] = true
			_ = unix.Kill(-p.group, unix.SIGKILL)
		}
	}
}
