//go:build e2e

// Package chaos runs real stacks through kills, pauses and partitions, and checks from outside
// that nothing is lost and nothing runs twice. It needs Linux, root, iproute2 and nats-server.
// Read chaos_test.go first.
package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/delivery/deliverytest"
)

const insideVariable = "BERTH_CHAOS_NAMESPACE"

// TestMain moves into a network namespace of its own, in which the test is the hub between the machines.
func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		berthtest.Main(m)
	}
	inside := exec.Command("/proc/self/exe", os.Args[1:]...)
	inside.Env, inside.Stdout, inside.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	inside.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := inside.Run(); err != nil {
		if _, ran := errors.AsType[*exec.ExitError](err); !ran {
			fmt.Fprintln(os.Stderr, err, "- these tests need root")
		}
		os.Exit(1)
	}
}

// testbed is three machines on a bridge, and the processes on them. They share this machine's files.
type testbed struct {
	t              testing.TB
	home           *berthtest.Home
	machines       []*machine
	daemons        []*daemon
	binary, bridge string
	settings       string // if not the usual
	hook           *deliverytest.Webhook
}

// machine is a network namespace.
type machine struct{ name, namespace, address, port string }

var testbeds atomic.Int32

func newTestbed(t testing.TB) *testbed {
	s, number := &testbed{t: t, home: berthtest.New(t), binary: berthtest.Binary}, testbeds.Add(1)
	s.bridge = fmt.Sprint("lan", number)
	// With an address of its own, since it would otherwise take that of whichever port is in it.
	berthtest.IP(t, "link add lan%d address 02:00:00:00:00:%02x type bridge", number, number)
	berthtest.IP(t, "address add 10.0.%d.1/24 dev lan%[1]d", number)
	berthtest.IP(t, "link set lan%d up", number)
	s.hook = deliverytest.NewWebhookOn(t, fmt.Sprintf("10.0.%d.1", number))
	for i := range 3 {
		m := &machine{fmt.Sprint("m", i+1), berthtest.Namespace(t), fmt.Sprintf("10.0.%d.%d", number, 11+i), fmt.Sprintf("port%d-%d", number, i)}
		berthtest.IP(t, "link add %s type veth peer name lan netns %s", m.port, m.namespace)
		berthtest.IP(t, "link set %s master lan%d up", m.port, number)
		berthtest.IP(t, "link add %s-void type bridge", m.port)
		berthtest.IP(t, "-netns %s address add %s/24 dev lan", m.namespace, m.address)
		berthtest.IP(t, "-netns %s link set lan up", m.namespace)
		s.machines = append(s.machines, m)
	}
	return s
}

// daemon is a process that a test kills and starts again. One that ends by itself fails the test.
type daemon struct {
	t       testing.TB
	name    string
	role    string // a service, agent, nats or up
	machine *machine
	argv    []string
	home    *berthtest.Home
	log     string

	process *os.Process
	ended   chan struct{}
	killed  atomic.Bool
}

func (s *testbed) run(role string, on *machine, home *berthtest.Home, argv ...string) *daemon {
	d := &daemon{t: s.t, name: role + "@" + on.name, role: role, machine: on, home: home, argv: slices.Concat([]string{"netns", "exec", on.namespace}, argv)}
	d.log = filepath.Join(s.home.Work, d.name+".log")
	d.start()
	s.t.Cleanup(func() {
		d.kill()
		if s.t.Failed() {
			text := s.home.Read(d.log)
			s.t.Logf("%s:\n%s", d.name, text[max(0, len(text)-*logBytes):])
		}
	})
	s.daemons = append(s.daemons, d)
	return d
}

func (d *daemon) start() {
	d.t.Helper()
	log, err := os.OpenFile(d.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		d.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	command := exec.Command("ip", d.argv...)
	command.Dir, command.Env, command.Stdout, command.Stderr = d.home.Work, d.home.Env, log, log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		d.t.Fatal(err)
	}
	ended := make(chan struct{})
	d.process, d.ended = command.Process, ended
	d.killed.Store(false)
	go func() {
		defer close(ended)
		if err := command.Wait(); !d.killed.Load() {
			d.t.Errorf("%s has ended by itself: %v", d.name, err)
		}
	}()
}

func (d *daemon) kill() {
	d.killed.Store(true)
	d.signal(syscall.SIGKILL)
	<-d.ended
}

func (d *daemon) signal(signal syscall.Signal) { _ = d.process.Signal(signal) } // an end has been reported

func (d *daemon) awaitReady() {
	d.t.Helper()
	berthtest.Await(d.t, d.name+" to be ready", func() bool { return strings.Contains(d.home.Read(d.log), " is ready") || d.t.Failed() })
	if d.t.Failed() {
		d.t.FailNow()
	}
}
