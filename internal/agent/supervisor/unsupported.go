//go:build !linux

package supervisor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/berth/berth/internal/agent/docker"
)

func unsupported() error {
	return fmt.Errorf("tasks run only on Linux, and this is %s", runtime.GOOS)
}

// Main reports that there are no supervisors on this system.
func Main() int {
	fmt.Fprintln(os.Stderr, "berth:", unsupported())
	return 1
}

// Spawn fails: only Linux can account for every descendant of a task.
func Spawn(string, string) (*Supervisor, error) { return nil, unsupported() }

// Start fails, as Spawn does.
func (*Supervisor) Start(Launch) (*Task, error) { return nil, unsupported() }

// CanWrite is of no use without a task.
func (*Account) CanWrite(string) bool { return false }

// CheckFolder finds no fault, and leaves the refusal to Spawn.
func (*Account) CheckFolder(string) error { return nil }

// Act fails, as Spawn does.
func (*Account) Act(func() error) error { return unsupported() }

// Dial fails, as Spawn does.
func (*Account) Dial(context.Context, netip.AddrPort) (net.Conn, error) { return nil, unsupported() }

// Adopt fails, as Spawn does.
func Adopt(string) (*Task, error) { return nil, unsupported() }

// NeverLaunched has no task to speak of.
func (*Task) NeverLaunched(context.Context) bool { return false }

// Signal fails, as Spawn does.
func (*Task) Signal(context.Context, []string, *docker.Processes) error { return unsupported() }

// Kill has no task to kill.
func (*Task) Kill(context.Context) {}

// ContinueSupervisor has no supervisor to continue.
func (*Task) ContinueSupervisor() bool { return false }

func syncData(file *os.File) error { return file.Sync() }
