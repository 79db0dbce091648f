package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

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
	fd, err := unix.Open(procPath(pid, "stat"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return process{}, err
	}
	var buffer [1024]byte
	n, err := unix.Read(fd, buffer[:])
	_ = unix.Close(fd)
	if err != nil {
		return process{}, err
	}
	return parseStat(pid, string(buffer[:n]))
}

func parseStat(pid int, stat string) (process, error) {
	// Positions after the command name, which may hold spaces and parentheses.
	const state, parent, group, session, threads, startTime = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime {
		return process{}, fmt.Errorf("%s has only %d fields", procPath(pid, "stat"), len(fields))
	}
	var err error
	number := func(position int) int64 {
		value, parseErr := strconv.ParseInt(fields[position], 10, 64)
		err = errors.Join(err, parseErr)
		return value
	}
	found := process{
		identity: identity{pid: pid, startTicks: uint64(number(startTime))},
		parent:   int(number(parent)),
		group:    int(number(group)),
		session:  int(number(session)),
		stopped:  fields[state] == "T" || fields[state] == "t",
		// A process shows as a zombie once its first thread has exited.
		dead: (fields[state] == "Z" || fields[state] == "X") && number(threads) <= 1,
	}
	return found, err
}

// outOfSight says whether an error from /proc means that the process has gone
// or is hidden from this user.
func outOfSight(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, os.ErrPermission)
}

// listProcesses scans /proc. With an error it still returns all that it read.
func listProcesses() ([]process, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer release(dir)
	names, failure := dir.Readdirnames(0)
	var all []process
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if found, err := readProcess(pid); err == nil {
			all = append(all, found)
		} else if !outOfSight(err) {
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
