package lepton

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/backendtest"
	"github.com/berth/berth/internal/backend/lepton/leptontest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// bench is a workspace on a stand-in.
type bench struct {
	*leptontest.Server
	*Workspace
	t *testing.T
}

func noEnv(string) string { return "" }

func newBench(t *testing.T, groups ...leptontest.Group) bench {
	if groups == nil {
		groups = []leptontest.Group{{Name: "h100", Nodes: 2, GPUs: 8}}
	}
	server := leptontest.Start(t, groups...)
	settings := named("lepton")
	settings.Endpoint, settings.TokenFile, settings.Poll = server.URL, server.TokenFile, events.Duration(60*time.Millisecond)
	w, err := New(settings, backend.Env{LogID: "log", Getenv: noEnv})
	natstest.Must(t, err)
	return bench{server, w, t}
}

func (b bench) offerPoller() *offerPoller {
	return &offerPoller{Workspace: b.Workspace, owner: ownerOf("log", "lepton")}
}

func (b bench) offers() []events.Offer {
	b.t.Helper()
	offers, err := b.offerPoller().pollOffers(b.t.Context())
	natstest.Must(b.t, err)
	return offers
}

func (b bench) offer(name string) events.Offer {
	b.t.Helper()
	offers := b.offers()
	at := slices.IndexFunc(offers, func(offer events.Offer) bool { return offer.Name == "lepton/"+name })
	if at < 0 {
		b.t.Fatalf("there is no offer %s", name)
	}
	return offers[at]
}

func openOutput(t *testing.T) *output.Stream {
	output, err := output.Open(t.Context(), natstest.Start(t).Connect(), 0)
	natstest.Must(t, err)
	return output
}

// quiet is for sessions, whose goroutines may outlive a test.
func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func TestJobsKeepTheContract(t *testing.T) {
	t.Parallel()
	b, output := newBench(t), openOutput(t)
	b.Behave(leptontest.Habits{PageSize: 1})
	offer := b.offer("h100/cpu.small")
	offer.Supports = []string{events.FeatureImage} // its tasks see the test's folder without a mount
	backendtest.Run(t, backendtest.Backend{
		Runner: b.Runner(quiet(), output), Output: output, Offer: &offer, Image: "example/any",
		KeepsGrace: true, Remains: b.Remains,
	})
}
