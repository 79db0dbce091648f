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
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

func TestProcessesKeepTheContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, startHosts(t, agent.Config{}))
}

// startHosts runs an agent with two simulated nodes for the rest of the test.
func startHosts(t *testing.T, setup agent.Config) backendtest.Backend {
	server, path, logger := natstest.Start(t), t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	conn := server.Connect()
	log := natstest.Open(t, conn)
	output, err := output.Open(t.Context(), conn, 0)
	natstest.Must(t, err)
	setup.Fleet, err = config.ReadFleet("fleet.yaml", []byte("nodes: [{name: node, count: 2, cpu: 8, memory: 8GB}]"))
	natstest.Must(t, err)
	setup.Folder, err = agent.OpenFolder(path)
	natstest.Must(t, err)
	natstest.Must(t, setup.Folder.Claim("user-a"))
	setup.Conn, setup.Logger, setup.Executable, setup.Ready = server.Connect(), logger, "/proc/self/exe", func() {}
	ended := make(chan error, 1)
	go func() { ended <- agent.Run(t.Context(), setup) }()
	t.Cleanup(func() {
		defer setup.Folder.Close()
		natstest.Must(t, natstest.Receive(t, ended))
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
