//go:build unix

package vertex

import (
	"log/slog"
	"testing"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/vertex/vertextest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
)

func settingsOf(t *testing.T, entry string) Settings {
	t.Helper()
	settings, err := backend.Kinds{Kind}.ReadSettings("config.yaml", []byte("backends: ["+entry+"]"))
	natstest.Must(t, err)
	return *settings.Backends[0].Settings.(*Settings)
}

func newOutput(t *testing.T) *output.Stream {
	t.Helper()
	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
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
