package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/agent/cgroup"
	"github.com/berth/berth/internal/support/ulimit"
)

// The exit codes that shells give to a command that cannot run.
const (
	exitNotExecutable = 126
	exitNotFound      = 127
)

// defaultPath is searched when the task's environment has no PATH.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// launchError is a failure to start that is the task's own fault.
type launchError struct {
	exitCode *int
	message  string
}

func (e *launchError) Error() string { return e.message }

func commandError(exitCode int, name string, cause any) error {
	return &launchError{exitCode: &exitCode, message: fmt.Sprintf("%s: %v", name, cause)}
}

// startTask starts a process in a process group of its own.
func startTask(launch Launch, mark string, stdout, stderr int) (pid int, err error) {
	if err := launch.Account.CheckFolder(launch.Dir); err != nil {
		return 0, &launchError{message: fmt.Sprintf("working directory %s: %v", launch.Dir, err)}
	}
	env := lastValues(append(launch.Env, markVariable+"="+mark))
	var path string
	var argv []string
	err = launch.Account.Act(func() (err error) {
		path, argv, err = resolve(launch, searchPath(env))
		return err
	})
	if err != nil {
		return 0, err
	}
	stdin, pipes := launch.stdin, []int{stdout, stderr}
	if stdin != nil {
		pipes = append(pipes, int(stdin.Fd()))
	} else {
		stdin, err = os.Open(os.DevNull)
		if err != nil {
			return 0, err
		}
		defer release(stdin)
	}

	attributes := &syscall.ProcAttr{
		Dir:   launch.Dir,
		Env:   env,
		Files: []uintptr{stdin.Fd(), uintptr(stdout), uintptr(stderr)},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	}
	if launch.onTerminal || launch.isGuest {
		attributes.Sys = &syscall.SysProcAttr{Setsid: true, Setctty: launch.onTerminal}
	}
	if err := launch.Account.adopt(attributes.Sys, pipes...); err != nil {
		return 0, err
	}
	// A child can only inherit these.
	defer ulimit.Apply(launch.Limits)()
	return fork(path, argv, attributes, launch.Cgroup)
}

func fork(path string, argv []string, attributes *syscall.ProcAttr, group cgroup.Group) (pid int, err error) {
	// A child inherits the signal mask of the thread that forks it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return 0, os.NewSyscallError("clear the signal mask", err)
	}
	leave, err := group.Enter(attributes.Sys)
	defer leave()
	if err != nil {
		return 0, fmt.Errorf("enter its cgroup: %w", err)
	}
	pid, err = syscall.ForkExec(path, argv, attributes)
	if err == nil {
		return pid, nil
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case unix.EAGAIN, unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.ENOSYS, unix.EBUSY, unix.EOPNOTSUPP:
		return 0, os.NewSyscallError("fork", err)
	case unix.ENOENT:
		return 0, commandError(exitNotFound, argv[0], "its interpreter was not found")
	case unix.EINVAL:
		return 0, commandError(exitNotExecutable, argv[0], "an argument or an environment variable holds a NUL byte")
	default:
		return 0, commandError(exitNotExecutable, argv[0], err)
	}
}

// lastValues drops repeated names, on which programs disagree: getenv takes the
// first value and bash the last.
func lastValues(env []string) []string {
	seen := make(map[string]bool, len(env))
	kept := make([]string, 0, len(env))
	for _, entry := range slices.Backward(env) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}

func searchPath(env []string) []string {
	for _, entry := range env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return strings.Split(path, ":")
		}
	}
	return strings.Split(defaultPath, ":")
}

// resolve returns the file to execute and its arguments.
func resolve(launch Launch, folders []string) (path string, argv []string, err error) {
	if !launch.Shell {
		path, err = lookPath(launch.Argv[0], folders, launch.Dir)
		return path, launch.Argv, err
	}
	folders = append(folders, "/bin", "/usr/bin")
	for _, shell := range []string{"bash", "sh"} {
		path, err = lookPath(shell, folders, launch.Dir)
		if err == nil {
			return path, []string{shell, "-c", launch.Argv[0]}, nil
		}
	}
	return "", nil, err
}

// lookPath finds a command as a shell in dir would. The result may be relative to dir.
func lookPath(name string, folders []string, dir string) (string, error) {
	candidates := []string{name}
	searching := !strings.Contains(name, "/")
	if searching {
		candidates = nil
		for _, folder := range folders {
			if folder == "" {
				folder = "."
			}
			candidates = append(candidates, folder+"/"+name)
		}
	}
	var failure error
	for _, candidate := range candidates {
		full := candidate
		if !filepath.IsAbs(full) {
			full = dir + "/" + full // Join would resolve ".." without regard to links.
		}
		info, err := os.Stat(full)
		switch {
		case searching && (err != nil || info.IsDir()), errors.Is(err, os.ErrNotExist):
			continue
		case err == nil && info.IsDir():
			err = unix.EISDIR
		case err == nil:
			err = unix.Faccessat(unix.AT_FDCWD, full, unix.X_OK, unix.AT_EACCESS)
		}
		if err == nil {
			return candidate, nil
		}
		failure = commandError(exitNotExecutable, candidate, err.Error()+adviceOnMode(candidate, info))
	}
	if failure == nil {
		failure = commandError(exitNotFound, name, "command not found"+adviceOffPath(name, dir))
	}
	return "", failure
}

// adviceOffPath says what to type if a command that was not found is a file in dir.
func adviceOffPath(name, dir string) string {
	info, err := os.Stat(dir + "/" + name)
	if err != nil || !info.Mode().IsRegular() || strings.Contains(name, "/") {
		return ""
	}
	return cmp.Or(adviceOnMode(name, info), "; the working folder is not on PATH, so write ./"+name)
}

// adviceOnMode says what to type for a file that nobody may execute. The info may be nil.
func adviceOnMode(name string, info os.FileInfo) string {
	if info == nil || !info.Mode().IsRegular() || info.Mode()&0o111 != 0 {
		return ""
	}
	interpreter := "bash"
	if filepath.Ext(name) == ".py" {
		interpreter = "python"
	}
	return "; the file is not executable, so chmod +x it, or name what runs it, as in " + interpreter + " " + name
}
