// Package signals chooses which of a task's processes get a signal. To send it to all would kill
// the shell that waits for the program, and the program's helpers; to send it to the first would
// reach only that shell. So it goes by what /proc says of each process's handlers.
//
// Read signals.go first.
package signals

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Table is the processes of one task, on the host or in a container.
type Table interface {
	// List has parents before their children.
	List(ctx context.Context) ([]Process, error)
	// Send takes a signal's name without SIG.
	Send(ctx context.Context, signal string, to []Process) error
}

// Process is what decides whether a process gets a signal.
type Process struct {
	PID, Parent int
	// StartTicks, if known, tells it from a later process with the same PID.
	StartTicks uint64
	// Command is its arguments, with NUL between them.
	Command                  string
	Caught, Blocked, Ignored Set
}

// Set is signals, as a mask of /proc.
type Set uint64

func (s Set) has(signal unix.Signal) bool { return signal > 0 && s&(1<<(signal-1)) != 0 }

// Parse reads /proc/PID/cmdline followed by /proc/PID/status. It is false for a process that has ended.
func Parse(text string) (p Process, alive bool) {
	// The arguments may have this text too.
	at := strings.LastIndex(text, "Name:\t")
	if at < 0 {
		return p, false
	}
	fields := map[string]string{}
	for line := range strings.Lines(text[at:]) {
		key, value, _ := strings.Cut(line, ":")
		fields[key] = strings.TrimSpace(value)
	}
	number := func(key string, base int) uint64 {
		value, _ := strconv.ParseUint(fields[key], base, 64) // one that is missing counts as 0
		return value
	}
	p = Process{
		PID: int(number("Pid", 10)), Parent: int(number("PPid", 10)), Command: text[:at],
		Caught: Set(number("SigCgt", 16)), Blocked: Set(number("SigBlk", 16)), Ignored: Set(number("SigIgn", 16)),
	}
	// A process shows as a zombie once its first thread has exited.
	zombie := strings.HasPrefix(fields["State"], "Z") && number("Threads", 10) <= 1
	return p, p.PID > 0 && !zombie
}

func (p Process) isShell() bool {
	program, _, _ := strings.Cut(p.Command, "\x00")
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh"}, path.Base(program))
}

// handles is false for a shell. A program that blocks a signal reads it in some other way.
func (p Process) handles(signal unix.Signal) bool {
	return !p.isShell() && (p.Caught.has(signal) || p.Blocked.has(signal))
}

// traps is for a shell. With a trap on EXIT, bash catches every fatal signal, only to run that and die.
// Nobody traps SIGVTALRM.
func (p Process) traps(signal unix.Signal) bool {
	return p.Caught.has(signal) && !p.Caught.has(unix.SIGVTALRM)
}

// inBackground goes by a shell's habit of having what it starts with & ignore these two.
// A program may then handle one, and bash itself always ignores SIGQUIT.
func (p Process) inBackground() bool {
	return p.Ignored.has(unix.SIGINT) || (p.Ignored.has(unix.SIGQUIT) && !p.isShell())
}

// Handlers returns the outermost processes that handle a signal. Those are the user's programs,
// since a helper that has inherited a handler is below one of them.
func Handlers(all []Process, name string) (found []Process) {
	w, roots := newWalk(all, name)
	for _, root := range roots {
		found = append(found, w.handlers(root)...)
	}
	return found
}

func newWalk(all []Process, name string) (w walk, roots []Process) {
	w = walk{signal: unix.SignalNum("SIG" + name), children: map[int][]Process{}}
	listed := map[int]bool{}
	for _, p := range all {
		listed[p.PID] = true
		w.children[p.Parent] = append(w.children[p.Parent], p)
	}
	for _, p := range all {
		if !listed[p.Parent] {
			roots = append(roots, p)
		}
	}
	return w, roots
}

type walk struct {
	signal   unix.Signal
	children map[int][]Process
}

func (w walk) handlers(p Process) (found []Process) {
	if p.handles(w.signal) {
		return []Process{p}
	}
	caught, trapped := p.Caught.has(w.signal), p.traps(w.signal)
	for _, child := range w.children[p.PID] {
		if trapped && w.isFreshFork(child, p) {
			continue
		}
		// A trap may pass the signal on to the background, but does not run before the foreground has ended.
		if !trapped || !child.inBackground() {
			found = append(found, w.handlers(child)...)
		}
	}
	if trapped || (caught && len(found) == 0) {
		found = append(found, p)
	}
	return found
}

// isFreshFork finds a shell's child that has yet to run its command, and so seems to have the shell's traps.
func (w walk) isFreshFork(child, shell Process) bool {
	unchanged := child.Command == shell.Command || child.Command == ""
	return unchanged && child.Caught&^shell.Caught == 0 && len(w.children[child.PID]) == 0
}

// Recipients returns the processes that get a signal which a user has asked for. One that
// no program handles or ignores has its usual effect, on all of them.
func Recipients(all []Process, name string) []Process {
	if name == "CONT" {
		return all // it undoes STOP, which none can handle
	}
	handlers := Handlers(all, name)
	if name == "INT" && !slices.ContainsFunc(handlers, func(p Process) bool { return !p.isShell() }) {
		return all // as Ctrl-C would, since a shell catches this one with or without a trap
	}
	ignores := func(p Process) bool { return !p.isShell() && p.Ignored.has(unix.SignalNum("SIG"+name)) }
	if len(handlers) > 0 || slices.ContainsFunc(all, ignores) {
		return handlers
	}
	return all
}
