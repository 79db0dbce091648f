package host_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/agenttest"
	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/internal/bus/bustest"
	"github.com/berth/berth/internal/spec"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

func TestProcessesKeepTheContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, startHosts(t, agent.Config{}))
}

// startHosts runs an agent with two simulated nodes for the rest of the test.
func startHosts(t *testing.T, config agent.Config) backendtest.Backend {
	server, path, logger := bustest.Start(t), t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	conn := server.Connect()
	log := bustest.Open(t, conn)
	output, err := bus.OpenOutput(t.Context(), conn, 0)
	bustest.Must(t, err)
	config.Fleet, err = spec.ReadFleet("fleet.yaml", []byte("nodes: [{name: node, count: 2, cpu: 8, memory: 8GB}]"))
	bustest.Must(t, err)
	config.Folder, err = agent.OpenFolder(path)
	bustest.Must(t, err)
	bustest.Must(t, config.Folder.Claim("user-a"))
	config.Conn, config.Logger, config.Executable, config.Ready = server.Connect(), logger, "/proc/self/exe", func() {}
	ended := make(chan error, 1)
	go func() { ended <- agent.Run(t.Context(), config) }()
	t.Cleanup(func() {
		defer config.Folder.Close()
		bustest.Must(t, bustest.Receive(t, ended))
	})
	return backendtest.Backend{
		Runner: host.Runner{Conn: conn, LogID: "log", Output: output, Jobs: log, Logger: logger},
		Prober: host.Prober{Conn: conn, Logger: logger},
		Output: output,
		// The agent keeps a task's folders until its last process is dead.
		Remains: func() []string {
			files, _ := filepath.Glob(filepath.Join(path, "*", "*")) // the pattern is valid
			if spare := slices.IndexFunc(files, isVacant); spare >= 0 {
				return slices.Delete(files, spare, spare+1)
			}
			return files
		},
	}
}

// isVacant is true of the folder of a supervisor that has nothing of any task. An agent keeps one.
func isVacant(folder string) bool {
	occupied, err := supervisor.ReadLabel(folder, new(any))
	output, missing := os.Stat(filepath.Join(folder, "output"))
	return filepath.Base(filepath.Dir(folder)) == "tasks" && err == nil && !occupied && missing == nil && output.Size() == 0
}
