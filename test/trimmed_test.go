package test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/internal/bus/bustest"
	"github.com/berth/berth/internal/stack"
)

func TestATailSaysWhenItsGapHasBeenTrimmed(t *testing.T) {
	home := newStack(t, 1)
	accounts := berthtest.Decode[stack.Accounts](t, home.Read(filepath.Join(home.Path, "accounts.json")))
	conn, err := nats.Connect(home.Config().NATSURL, nats.UserInfo("berth.services", accounts.ServicePassword))
	bustest.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	bustest.Must(t, err)
	log, err := js.Stream(t.Context(), bus.LogStream)
	bustest.Must(t, err)
	bustest.Must(t, log.Purge(t.Context(), jetstream.WithPurgeSequence(3)))

	equal(t, "resuming in the gap", get(t, home, "/v1/events?after=1&follow=false").status, http.StatusGone)
	equal(t, "resuming at its end", get(t, home, "/v1/events?after=2&follow=false").status, http.StatusOK)
	if refused := home.Exits(1, "events", "--after", "1"); !strings.Contains(refused.Stderr, "trimmed") {
		t.Errorf("the command does not say why: %s", refused)
	}
	equal(t, "the oldest fact kept", home.Facts()[0].Sequence, uint64(3))
}
