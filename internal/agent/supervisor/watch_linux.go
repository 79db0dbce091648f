package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/berth/berth/internal/support/retry"

	"golang.org/x/sys/unix"
)

// Adopt attaches to whatever an earlier agent left in dir: a task that is
// running, has ended, or never started. It starts nothing. A task with neither a
// supervisor nor a result becomes Lost, once what is left of it has been killed.
func Adopt(dir string) (*Task, error) {
	task, err := adopt(dir)
	if err != nil {
		return nil, fmt.Errorf("adopt the task in %s: %w", dir, err)
	}
	return task, nil
}

func adopt(dir string) (*Task, error) {
	if err := makeAbsolute(&dir); err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	task := newTask(dir, record{})
	if err := task.openFIFOs(); err != nil && !errors.Is(err, os.ErrNotExist) {
		task.Close()
		return nil, err
	}
	// In this order, the record of a supervisor that is gone is its last.
	alive := task.wake != nil && hasWriter(task.wake)
	stored, err := loadStatus(dir)
	if err != nil {
		task.Close()
		return nil, err
	}
	known := stored.record
	task.publish(known, false)
	switch {
	case known.Final || known.Mark == "":
		task.conclude(known, "the task's supervisor never ran, or the host restarted", false)
	case alive:
		go task.watch(nil)
	default:
		go task.conclude(known, "the task's supervisor died while the agent was away", false)
	}
	return task, nil
}

// NeverLaunched reports whether it is certain that an adopted task's command has not been run and
// will not be, as when the agent died while it handed the task over. It waits for one that is undecided.
func (t *Task) NeverLaunched(ctx context.Context) bool {
	boot, err := bootID()
	for {
		known, ended := t.snapshot()
		if !known.Unlaunched || err != nil || known.BootID != boot {
			return false
		} else if ended {
			return true
		}
		select {
		case <-t.Changed():
		case <-ctx.Done():
			return false
		}
	}
}

// hasWriter empties a FIFO and says whether anyone still holds its other end.
func hasWriter(fifo *os.File) bool {
	var buffer [512]byte
	for {
		if n, err := unix.Read(int(fifo.Fd()), buffer[:]); n <= 0 {
			return err != nil
		}
	}
}

// watch follows a task until it has ended, its supervisor is gone or the Task is closed.
// child is the supervisor if this process spawned it.
func (t *Task) watch(child *Supervisor) {
	known, _ := t.snapshot()
	reason := "the task's supervisor died"
	err := t.followWakeups(&known)
	switch {
	case err == nil:
	case !errors.Is(err, io.EOF):
		return
	case !t.reload(&known): // an error in reading the result must not pass for the lack of one
		return
	case child != nil:
		<-child.exited
		if child.exit.Signaled() {
			reason += " of " + unix.SignalName(child.exit.Signal())
		} else if child.exit.ExitStatus() != 0 {
			reason += fmt.Sprintf(" with exit code %d; see %s", child.exit.ExitStatus(), t.path(logName))
		}
	}
	t.conclude(known, reason, true)
}

// followWakeups returns nil at the final record, io.EOF if the supervisor goes first, and another error on Close.
func (t *Task) followWakeups(known *record) error {
	buffer := make([]byte, 256)
	for {
		n, err := t.wake.Read(buffer)
		if err != nil {
			return err
		}
		// With a backlog, the FIFO may have been too full for a status byte.
		if (n == len(buffer) || bytes.IndexByte(buffer[:n], wakeStatus) >= 0) && !t.reload(known) {
			return os.ErrClosed
		}
		if known.Final {
			return nil
		}
		t.publish(*known, false)
	}
}

// reload returns false on Close. If the file was removed or replaced, what is known stands.
func (t *Task) reload(known *record) bool {
	return t.retry(func() bool {
		file, err := os.Open(t.path(statusName))
		if err != nil {
			return errors.Is(err, os.ErrNotExist)
		}
		defer release(file)
		*known, err = known.latest(file)
		return err == nil || errors.Is(err, errNewerFormat)
	})
}

// conclude ends a task whose supervisor is done with it, or gone. witnessed says
// that it went just now, and reason is the Error if it left no result.
func (t *Task) conclude(known record, reason string, witnessed bool) {
	release(t.wake, t.control)
	if !known.Final {
		remains := newSurvivors(known, witnessed)
		if known.Mark != "" && !t.retry(remains.kill) {
			return
		}
		if remains.rebooted {
			reason = "the host restarted"
		}
		known.lose(reason)
		known.Final = true
		// Without this record, the next agent merely reaches the same verdict.
		if file, err := os.OpenFile(t.path(statusName), os.O_WRONLY, 0); err == nil {
			_ = known.append(file)
			release(file)
		}
	}
	t.publish(known, true)
}

// retry repeats step until it succeeds, and returns false if Close comes first.
func (t *Task) retry(step func() bool) bool {
	for delays := retryDelays(firstRetryDelay); !step(); {
		select {
		case <-t.closed:
			return false
		case <-time.After(delays.NextBackOff()):
		}
	}
	return true
}

const firstRetryDelay = 10 * time.Millisecond

func retryDelays(first time.Duration) backoff.BackOff { return retry.Doubling(first, time.Second) }

// reapChild waits for a child to exit. It holds a thread meanwhile only where
// there are no pidfds for the netpoller to watch (before Linux 5.3).
func reapChild(pid int) (status syscall.WaitStatus) {
	wait := func(options int) (done bool) {
		for {
			got, err := syscall.Wait4(pid, &status, options, nil)
			if !errors.Is(err, unix.EINTR) {
				return got != 0
			}
		}
	}
	if wait(unix.WNOHANG) {
		return status
	}
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		file := pollable(fd, "pidfd")
		defer release(file)
		if whenReadable(file, func() bool { return wait(unix.WNOHANG) }) == nil {
			return status
		}
	}
	wait(0)
	return status
}

// pollable hands a descriptor to the netpoller.
func pollable(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true) // It fails only for a bad descriptor, as will any use.
	return os.NewFile(uintptr(fd), name)
}

// whenReadable calls try now, and each time file turns readable, until it is done.
func whenReadable(file *os.File, try func() (done bool)) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(func(uintptr) bool { return try() })
}
