//go:build unix

package vertex

import (
	"log/slog"
	"testing"

	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/vertex/vertextest"
	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/internal/bus/bustest"
	"github.com/berth/berth/internal/spec"
)

func settingsOf(t *testing.T, entry string) spec.BackendSettings {
	t.Helper()
	settings, err := spec.ReadSettings("config.yaml", []byte("backends: ["+entry+"]"))
	bustest.Must(t, err)
	return settings.Backends[0]
}

func newOutput(t *testing.T) *bus.Output {
	t.Helper()
	output, err := bus.OpenOutput(t.Context(), bustest.Start(t).Connect(), 0)
	bustest.Must(t, err)
	return output
}

func TestCustomJobsKeepTheContract(t *testing.T) {
	t.Parallel()
	server, output := vertextest.Start(t), newOutput(t)
	settings := settingsOf(t, server.Settings("cloud"))
	// A session's goroutines may outlive the test, and so cannot log to it.
	runner := New(settings, "log").Runner(slog.Default(), output)
	backendtest.Run(t, backendtest.Backend{
		Runner: runner, Offer: &offersOf(settings)[0], Output: output, Image: "example/any",
		KeepsGrace: true, Remains: server.Remains,
	})
}
