package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/agent/signals"
)

// The agent signals and kills a task's processes itself, so that both work under a supervisor
// that is stopped, or is of the first release.

var errNotStarted = errors.New("the task has yet to start")

// Signal delivers those of all the signals ever asked for that the task has not had, from this
// agent or an earlier one. Container is nil for a plain process. It is for one goroutine at a time.
func (t *Task) Signal(ctx context.Context, names []string, container *docker.Processes) error {
	known, _ := t.snapshot()
	if !known.EndedAt.IsZero() {
		return nil
	} else if known.StartedAt.IsZero() {
		return errNotStarted
	}
	// The folder may have the count of an earlier task, under another mark.
	format := known.Mark + " %d\n"
	noted, _ := os.ReadFile(t.path(signalledName)) // there is none before the first signal
	var count int
	_, _ = fmt.Sscanf(string(noted), format, &count)
	table := known.table(container)
	for t.signalled = max(t.signalled, count); t.signalled < len(names); {
		all, err := table.List(ctx)
		if err != nil {
			return err
		}
		// Once it is counted it is never sent again, so the agent's exit must not cut it short.
		sending, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendTimeout)
		name := names[t.signalled]
		t.signalled++
		// No sync, since the task would not outlast the host. On a full disk it is sent all the same.
		_ = os.WriteFile(t.path(signalledName), fmt.Appendf(nil, format, t.signalled), 0o600)
		err = table.Send(sending, name, signals.Recipients(all, name))
		cancel()
		if err != nil {
			return fmt.Errorf("SIG%s may not have arrived, and is not sent again: %w", name, err)
		}
	}
	return nil
}

// sendTimeout bounds the wait for Docker to pass a signal on.
const sendTimeout = 10 * time.Second

// Kill sends SIGKILL to all the task's processes, again and again until ctx ends.
func (t *Task) Kill(ctx context.Context) {
	for delays := retryDelays(scanDelay); ; {
		known := t.withSupervisor()
		main, err := readProcess(known.Group)
		// The group alone is mostly enough, and takes no scan.
		if known.supervisor().signal() && err == nil && main.parent == known.Session {
			_ = unix.Kill(-main.pid, unix.SIGKILL)
		}
		known.supervisor().signal(unix.SIGCONT) // a stopped one would reap nothing
		select {
		case <-ctx.Done():
			return
		case <-time.After(delays.NextBackOff()):
		}
		all, _ := descendants(known.supervisor()).scan() // the next round gets what this one misses
		killAll(all, func(p process) bool { return p.group != known.Session })
	}
}

// ContinueSupervisor continues the task's supervisor, and reports whether that had been stopped.
func (t *Task) ContinueSupervisor() bool {
	known := t.withSupervisor()
	found, err := readProcess(known.Session)
	return err == nil && found.stopped && known.supervisor().signal(unix.SIGCONT)
}

// withSupervisor returns a record that names the supervisor, even one that was stopped before it could wake the agent.
func (t *Task) withSupervisor() record {
	known, _ := t.snapshot()
	if known.Session == 0 {
		t.reload(&known)
	}
	return known
}

func (r *record) supervisor() identity { return identity{r.Session, r.SinceTicks} }

func (r *record) table(container *docker.Processes) signals.Table {
	if container != nil {
		return container
	}
	return descendants(r.supervisor())
}

// descendants is the signals.Table of a plain process: all that is below this supervisor.
type descendants identity

// scan includes zombies, whose groups may hold what they forked last.
func (d descendants) scan() ([]process, error) {
	all, err := listProcesses()
	if !slices.ContainsFunc(all, func(p process) bool { return p.identity == identity(d) }) {
		return nil, err // its pid may be a stranger's by now
	}
	return withDescendants(all, func(p process) bool { return p.parent == d.pid }), err
}

// walk reads only the task's own part of /proc, so that to stop a thousand tasks is not to scan it a thousand times.
func (d descendants) walk() (found []process, _ error) {
	_, err := os.Stat(procPath(d.pid, fmt.Sprintf("task/%d/children", d.pid)))
	if err != nil || !identity(d).signal() {
		return d.scan() // not every kernel has that file
	}
	for queue := childrenOf(d.pid); len(queue) > 0; queue = queue[1:] {
		if p, err := readProcess(queue[0]); err == nil {
			found = append(found, p)
			queue = append(queue, childrenOf(p.pid)...)
		}
	}
	return found, nil
}

func childrenOf(pid int) (children []int) {
	threads, _ := os.ReadDir(procPath(pid, "task")) // here and below, what has gone has no children
	for _, thread := range threads {
		list, _ := os.ReadFile(procPath(pid, "task/"+thread.Name()+"/children"))
		for field := range strings.FieldsSeq(string(list)) {
			child, _ := strconv.Atoi(field)
			children = append(children, child)
		}
	}
	return children
}

// List implements signals.Table.
func (d descendants) List(context.Context) (task []signals.Process, err error) {
	all, err := d.walk()
	for _, found := range withoutGuests(all, d.pid) {
		// Either fails only if the process has gone.
		command, _ := os.ReadFile(procPath(found.pid, "cmdline"))
		status, _ := os.ReadFile(procPath(found.pid, "status"))
		p, alive := signals.Parse(string(command) + string(status))
		if alive {
			p.StartTicks = found.startTicks
			task = append(task, p)
		}
	}
	return task, err
}

// Send implements signals.Table.
func (descendants) Send(_ context.Context, signal string, to []signals.Process) error {
	for _, p := range to {
		identity{p.PID, p.StartTicks}.signal(unix.SignalNum("SIG" + signal))
	}
	return nil
}
