package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const (
	gpusPerNode  = 8
	slotsPerHost = 64
)

func gpuNodes(count int) config.FleetNode {
	return config.FleetNode{
		Name:   "gpu",
		Count:  &count,
		GPUs:   []config.FleetGPU{{Name: "H100", Count: new(gpusPerNode)}},
		CPU:    96_000,
		Memory: 768 * events.GB,
	}
}

func cpuNodes(count int) config.FleetNode {
	return config.FleetNode{Name: "host", Count: &count, CPU: slotsPerHost * 1000, Memory: 256 * events.GB}
}

// Local shapes a throwaway stack, with default settings and real syncs in a folder under TMPDIR.
type Local struct {
	Executable string
	// Path is the PATH of the stack and its tasks.
	Path string
	// Fleet, if set, is a fleet file to use in place of the scenario's nodes.
	Fleet string
	// Cluster runs three nats-server in place of the embedded one.
	Cluster bool
	// SyncDelay is added to each sync of any process of the stack, by strace.
	SyncDelay time.Duration
	// Profile is a folder for the profiles of the process with the services.
	// With one there is no audit, which would show in them.
	Profile string
	// Logs gets what the stack's processes report.
	Logs io.Writer
}

// localStack is a throwaway stack that is running.
type localStack struct {
	*Local
	folder, home string
	config       client.Config
	processes    []*exec.Cmd
	up           []string // the arguments of berth up
	running      *os.File // see sleeper
}

func (l *Local) start(ctx context.Context, scenario Scenario, nodes int) (_ *localStack, err error) {
	s := &localStack{Local: l}
	s.folder, err = os.MkdirTemp("", "berth-bench-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	s.home = filepath.Join(s.folder, "home")
	fleetFile := l.Fleet
	if l.Fleet == "" && nodes > 0 && scenario.node != nil {
		fleetFile = filepath.Join(s.folder, "fleet.json")
		fleet := config.Fleet{Nodes: []config.FleetNode{scenario.node(nodes)}}
		text, _ := json.Marshal(fleet) // it has nothing that can fail
		if err := os.WriteFile(fleetFile, text, 0o600); err != nil {
			return nil, err
		}
	}
	offer := []string{"--docker", "off", "--fleet", fleetFile}
	s.up = append([]string{"up", "--listen", anyPort, "--http", anyPort, "--profile", l.Profile}, offer...)
	switch {
	case l.Cluster:
		err = s.startCluster(ctx, scenario.without, offer)
	case scenario.apart:
		err = s.startApart(ctx, offer)
	default:
		_, err = s.restart(ctx, syscall.SIGTERM, scenario.without)
	}
	if err == nil {
		s.config, err = client.ReadConfig(s.home)
	}
	return s, err
}

func (s *localStack) startApart(ctx context.Context, offer []string) error {
	if err := s.berth(ctx, append(s.up, "--tls", "--without", "agent")...); err != nil {
		return err
	}
	if s.Profile != "" {
		offer = append(offer, "--profile", filepath.Join(s.Profile, "agent"))
	}
	return s.berth(ctx, append([]string{"agent", "--name", "fleet"}, offer...)...)
}

// restart stops berth up if it is running, and returns how long the next takes to be ready. It has the same ports.
func (s *localStack) restart(ctx context.Context, signal syscall.Signal, without string) (time.Duration, error) {
	s.stop(signal)
	began := time.Now()
	err := s.berth(ctx, slices.Concat(s.up, []string{"--without", without})...)
	return time.Since(began), err
}

const anyPort = "127.0.0.1:0"

// environment is the stack's own, so that no command can find another stack.
func (s *localStack) environment() []string {
	return []string{"PATH=" + s.Path, "HOME=" + s.folder, "BERTH_HOME=" + s.home}
}

func (s *localStack) command(program string, args ...string) *exec.Cmd {
	if s.SyncDelay > 0 {
		// With -D the process stays this one's child.
		inject := fmt.Sprintf("inject=fsync,fdatasync:delay_exit=%d", s.SyncDelay.Microseconds())
		args = append([]string{
			"-D", "-f", "-qq", "--seccomp-bpf", "-o", os.DevNull,
			"-e", "trace=fsync,fdatasync", "-e", "signal=none", "-e", inject, program,
		}, args...)
		program = "strace"
	}
	command := exec.Command(program, args...) //nolint:noctx // close stops the processes in order
	command.Env = s.environment()
	command.WaitDelay = time.Second
	return command
}

func (s *localStack) launch(command *exec.Cmd) error {
	err := command.Start()
	if err == nil {
		s.processes = append(s.processes, command)
	}
	return err
}

// berth returns once the command says that it is ready.
func (s *localStack) berth(ctx context.Context, args ...string) error {
	command := s.command(s.Executable, append(args, "--log-level", "warn")...)
	command.Stderr = s.Logs
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = s.launch(command)
	}
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = stdout.Close() })()
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.Contains(lines.Text(), "ready") {
			return nil
		}
	}
	return errors.Join(ctx.Err(), fmt.Errorf("berth %s did not get ready", args[0]))
}

func (s *localStack) pids() (pids []int) {
	for _, process := range s.processes {
		pids = append(pids, process.Process.Pid)
	}
	return pids
}

func (s *localStack) stop(signal syscall.Signal) {
	for _, process := range slices.Backward(s.processes) {
		_ = process.Process.Signal(signal) // it may have ended
		_ = process.Wait()
	}
	s.processes = nil
}

func (s *localStack) close() error {
	s.stop(syscall.SIGTERM)
	if s.running != nil {
		_ = s.running.Close()
	}
	// Supervisors go on writing there until their tasks have ended.
	remove := func() error { return os.RemoveAll(s.folder) }
	patience := backoff.WithMaxElapsedTime(stallAfter)
	return retry.Do(context.Background(), retry.Always, 100*time.Millisecond, remove, patience)
}
