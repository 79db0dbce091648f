//go:build unix

// Package pollingtest is what the clouds' stand-ins share: it plays a container with a process of
// this machine, which has no image, no mounts and no limits.
package pollingtest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Container is what a replica runs.
type Container struct {
	// Command must not be empty. Each $(NAME) in it is expanded from the environment, and $$ is $.
	Command []string
	// Literal is NAME=VALUE pairs that are taken as they are, as secrets and the platform's own
	// variables are. The test's PATH stands in for the image's, and nothing else is inherited.
	Literal []string
	// Env follows Literal, and each value is expanded from the variables before it.
	Env []string
}

// Line is a line of a replica's output. Only the last of a stream can lack its line end.
type Line struct {
	Text   string
	Stderr bool
	// At rises from line to line.
	At time.Time
}

// Replica is a running or an ended container. It is safe for concurrent use.
type Replica struct {
	process *os.Process
	done    chan struct{}

	mu      sync.Mutex
	lines   []Line
	changed chan struct{}
	code    int
}

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// Expand treats text as Kubernetes does a container's command.
func Expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		} else if value, known := env[found[2:len(found)-1]]; known {
			return value
		}
		return found
	})
}

// Start runs a container in a session and a folder of its own, which is also its TMPDIR. All of it
// is killed when its first process exits or the test ends. One that cannot start ends with 128.
func Start(t testing.TB, c Container) *Replica {
	r := &Replica{done: make(chan struct{}), changed: make(chan struct{})}
	if err := r.start(t, c); err != nil {
		r.add(err.Error()+"\n", true)
		r.end(128)
	}
	return r
}

func (c Container) prepare(folder string) *exec.Cmd {
	env := map[string]string{"PATH": os.Getenv("PATH"), "TMPDIR": folder}
	for i, entry := range slices.Concat(c.Literal, c.Env) {
		name, value, _ := strings.Cut(entry, "=")
		if i >= len(c.Literal) {
			value = Expand(value, env)
		}
		env[name] = value
	}
	var words []string
	for _, word := range c.Command {
		words = append(words, Expand(word, env))
	}
	command := exec.Command(words[0], words[1:]...)
	command.Dir = folder
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	for name, value := range env {
		command.Env = append(command.Env, name+"="+value)
	}
	return command
}

func (r *Replica) start(t testing.TB, c Container) error {
	if err := t.Context().Err(); err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "replica-")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	command := c.prepare(folder)
	var readers sync.WaitGroup
	for i, stream := range []*io.Writer{&command.Stdout, &command.Stderr} {
		from, to, err := os.Pipe()
		if err != nil {
			return err
		}
		defer func() { _ = to.Close() }() // the process has its own
		*stream = to
		readers.Go(func() { r.read(from, i == 1) })
	}
	if err := command.Start(); err != nil {
		return err
	}
	r.process = command.Process
	go func() {
		_ = command.Wait()                                // ProcessState has the outcome
		_ = syscall.Kill(-r.process.Pid, syscall.SIGKILL) // the group may be empty
		readers.Wait()
		code := command.ProcessState.ExitCode()
		if code < 0 {
			code = 128 + int(command.ProcessState.Sys().(syscall.WaitStatus).Signal())
		}
		r.end(code)
	}()
	t.Cleanup(func() {
		r.Kill()
		<-r.done
	})
	return nil
}

func (r *Replica) read(from *os.File, stderr bool) {
	defer func() { _ = from.Close() }()
	for reader := bufio.NewReader(from); ; {
		text, err := reader.ReadString('\n')
		if text != "" {
			r.add(text, stderr)
		}
		if err != nil {
			return
		}
	}
}

func (r *Replica) add(text string, stderr bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := time.Now().Round(0)
	n := len(r.lines)
	if n > 0 && !at.After(r.lines[n-1].At) {
		at = r.lines[n-1].At.Add(time.Nanosecond)
	}
	r.lines = append(r.lines, Line{text, stderr, at})
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Replica) end(code int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.code = code
	close(r.done)
}

// Lines returns the output so far, and a channel that is closed once there is more.
func (r *Replica) Lines() (lines []Line, more <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.lines), r.changed
}

// Done is closed once the replica has ended and Lines has all its output.
func (r *Replica) Done() <-chan struct{} { return r.done }

// Exit returns the exit code, 128+N for signal N, if the replica has ended.
func (r *Replica) Exit() (code int, ended bool) {
	select {
	case <-r.done:
		return r.code, true
	default:
		return 0, false
	}
}

// Terminate sends SIGTERM to the first process alone, as a container runtime does.
func (r *Replica) Terminate() { r.signal(syscall.SIGTERM) }

// Kill ends the replica at once.
func (r *Replica) Kill() { r.signal(syscall.SIGKILL) }

func (r *Replica) signal(signal syscall.Signal) {
	if r.process != nil {
		_ = r.process.Signal(signal) // it may have ended
	}
}
