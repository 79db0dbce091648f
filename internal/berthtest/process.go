package berthtest

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a berth command that has been started. It ends with the test at the latest.
type Process struct {
	t              testing.TB
	name           string
	command        *exec.Cmd
	stdout, stderr transcript
	ended          chan struct{}
}

// Result is what a command has printed, and its exit code: 128+N if signal N ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.Code, tail(r.Stdout), tail(r.Stderr))
}

func tail(text string) string {
	const most = 8 << 10
	if len(text) > most {
		return "..." + text[len(text)-most:]
	}
	return text
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Start starts a command in the background. If the test fails, its output is shown.
func (h *Home) Start(args ...string) *Process {
	h.t.Helper()
	return h.shownOnFailure(h.start(args))
}

// NATS starts a stock nats-server in the background.
func (h *Home) NATS(args ...string) *Process {
	h.t.Helper()
	program, err := natsServer()
	if err != nil {
		h.t.Fatal(err)
	}
	return h.shownOnFailure(h.startProgram(program, args))
}

func (h *Home) shownOnFailure(p *Process) *Process {
	h.t.Cleanup(func() {
		if h.t.Failed() {
			h.t.Logf("%s\nstdout: %s\nstderr: %s", p.name, tail(p.Stdout()), tail(p.Stderr()))
		}
	})
	return p
}

func (h *Home) start(args []string) *Process {
	h.t.Helper()
	return h.startProgram(h.binary, args)
}

func (h *Home) startProgram(program string, args []string) *Process {
	h.t.Helper()
	argv := slices.Concat(h.prefix, []string{program}, args)
	p := &Process{
		t:       h.t,
		name:    filepath.Base(program) + " " + strings.Join(args, " "),
		command: exec.Command(argv[0], argv[1:]...),
		ended:   make(chan struct{}),
	}
	p.command.Dir, p.command.Env, p.command.SysProcAttr = h.Work, h.Env, endWithParent()
	p.command.Stdin = strings.NewReader(h.stdin)
	p.command.Stdout = &p.stdout
	p.command.Stderr = &p.stderr
	if err := p.command.Start(); err != nil {
		h.t.Fatalf("%s: %v", p.name, err)
	}
	go func() {
		defer close(p.ended)
		_ = p.command.Wait() // ProcessState has the outcome
	}()
	h.t.Cleanup(func() {
		_ = p.command.Process.Kill() // it may have ended
		<-p.ended
	})
	return p
}

// Up starts berth up on free loopback ports, and waits until it is ready. Started again in
// the same home, it takes the same ports.
func (h *Home) Up(args ...string) *Process {
	h.t.Helper()
	return h.Start(append([]string{"up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}, args...)...).AwaitReady()
}

// Serve starts berth serve, and waits until it is at work or stands by.
func (h *Home) Serve(args ...string) *Process {
	h.t.Helper()
	return h.Start(append([]string{"serve"}, args...)...).AwaitReady()
}

// Agent starts berth agent, and waits until its nodes have joined.
func (h *Home) Agent(args ...string) *Process {
	h.t.Helper()
	return h.Start(append([]string{"agent"}, args...)...).AwaitReady()
}

// PID is the process's ID.
func (p *Process) PID() int { return p.command.Process.Pid }

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// AwaitReady waits for the ready line of up, serve or agent.
func (p *Process) AwaitReady() *Process {
	p.t.Helper()
	p.await("ready", p.Stdout)
	return p
}

// AwaitOutput waits until the process has printed a text on either stream.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.await(text, func() string { return p.Stdout() + p.Stderr() })
}

func (p *Process) await(text string, output func() string) {
	p.t.Helper()
	Await(p.t, fmt.Sprintf("%s to print %q", p.name, text), func() bool {
		p.t.Helper()
		running := p.Running()
		found := strings.Contains(output(), text)
		if !found && !running {
			p.t.Fatalf("%s ended without printing %q: %s", p.name, text, p.Wait())
		}
		return found
	})
}

// Signal sends a signal to this process alone.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.command.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal %s: %v", p.name, err)
	}
}

// Kill sends a signal and waits for the process to end.
func (p *Process) Kill(signal syscall.Signal) Result {
	p.t.Helper()
	p.Signal(signal)
	return p.Wait()
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Deadline):
		p.t.Fatalf("%s has not ended after %s\nstdout: %s\nstderr: %s", p.name, Deadline, tail(p.Stdout()),
			tail(p.Stderr()))
	}
	result := Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.command.ProcessState.ExitCode()}
	status, ok := p.command.ProcessState.Sys().(syscall.WaitStatus)
	if ok && status.Signaled() {
		result.Code = 128 + int(status.Signal())
	}
	return result
}
