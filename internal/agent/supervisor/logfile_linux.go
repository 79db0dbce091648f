package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/support/ulimit"
)

// logFilePatience is how long a file system that does not answer may hold up a task's output.
const logFilePatience = 30 * time.Second

// logWriter appends to a LogFile. A nil one has no file.
//
// It does all on a thread of its own that has become the account. To open the file as the account and write
// as root would not do, since root's writes pass quotas, and /proc/sys goes by the effective user.
type logWriter struct {
	path    string
	file    *os.File // of the thread
	steps   chan func() error
	results chan error
	failed  bool
}

// openLogFile makes the file and its folders, under the umask of the job's caller.
func openLogFile(launch Launch) (*logWriter, error) {
	if launch.LogFile == nil {
		return nil, nil
	}
	w := &logWriter{path: launch.LogFile.Path, steps: make(chan func() error), results: make(chan error, 1)}
	if !filepath.IsAbs(w.path) {
		w.path = launch.Dir + "/" + w.path // Join would resolve ".." without regard to links
	}
	go w.work()
	defer ulimit.Apply(launch.Limits)()
	err := w.do(launch.LogFile.Account.takeOverThread)
	if err == nil {
		err = w.do(w.open)
	}
	if err != nil {
		close(w.steps)
		return nil, &launchError{message: "log_file: " + err.Error()}
	}
	return w, nil
}

// work never unlocks its thread, so that the thread ends with it.
func (w *logWriter) work() {
	runtime.LockOSThread()
	for step := range w.steps {
		w.results <- step()
	}
	if w.file != nil {
		release(w.file)
	}
}

// do runs a step on the thread. No other may follow an error.
func (w *logWriter) do(step func() error) error {
	w.steps <- step
	select {
	case err := <-w.results:
		return err
	case <-time.After(logFilePatience):
		return fmt.Errorf("%s has not answered for %s", w.path, logFilePatience)
	}
}

func (w *logWriter) open() (err error) {
	folder, _ := filepath.Split(w.path)
	if err := os.MkdirAll(folder+".", 0o777); err != nil {
		return err
	}
	// Without O_NONBLOCK, this would wait for the reader of a FIFO.
	w.file, err = os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
	if err != nil {
		return err
	}
	info, err := w.file.Stat()
	if err == nil && !info.Mode().IsRegular() && w.path != os.DevNull {
		return fmt.Errorf("%s is not a regular file", w.path)
	}
	return err
}

// write gives the file up at its first failure, and says so in the task's output. The task runs on.
func (w *logWriter) write(data []byte, output *outputLog) {
	if w == nil || w.failed {
		return
	}
	data = slices.Clone(data) // the step may outlast this call
	err := w.do(func() error {
		_, err := w.file.Write(data)
		return err
	})
	if err != nil {
		w.failed = true
		output.write(Stderr, fmt.Appendf(nil, "berth: log_file is written no further: %v\n", err))
	}
}

// close waits for the file to be closed, since only then do the other hosts of an NFS share see all of it.
func (w *logWriter) close() {
	if w == nil {
		return
	}
	if !w.failed {
		if err := w.do(w.file.Close); err != nil {
			logTrouble(err)
		}
	}
	close(w.steps)
}

// takeOverThread makes the calling thread, and no other, the account's for good. Its real user stays root,
// so that the account cannot signal it.
func (a *Account) takeOverThread() error {
	if a == nil {
		return nil
	}
	const unchanged = ^uintptr(0)
	if err := unix.Setgroups(a.groupIDs()); err != nil {
		return fmt.Errorf("act as %s: %w", a.Name, err)
	}
	// The library's functions would change every thread.
	_, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(a.GID), unchanged)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(a.UID), unchanged)
	}
	if errno != 0 {
		return fmt.Errorf("act as %s: %w", a.Name, errno)
	}
	return nil
}
