package auth

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
)

// gateway is what a process needs to sign the person user-b in for the first time.
type gateway struct {
	*Store
	t       *testing.T
	log     *eventlog.Log
	secrets *vault.Vault
}

var newcomersSecret = state.SecretKey{Team: "team-a", User: "user-b", Name: "TOKEN"}

func openGateway(t *testing.T, server *natstest.Server) gateway {
	secrets, err := vault.Open(t.Context(), server.Connect(), "key")
	natstest.Must(t, err)
	return gateway{open(t, server), t, natstest.Open(t, server.Connect()), secrets}
}

func (g gateway) clear() error { return g.ClearName(g.t.Context(), g.log, g.secrets, "user-b") }

func (g gateway) signIn() {
	change(g.t, g.Store, func(d *Directory) error {
		_, err := d.AddPerson(Identity{"https://id.example.org", "1"}, "user-b", "", time.Now())
		natstest.Must(g.t, err)
		return g.clear()
	})
}

func (g gateway) storeSecret(value string) {
	natstest.Must(g.t, g.secrets.PutSecret(g.t.Context(), newcomersSecret, value))
	writer, err := eventlog.OpenConditional(g.t.Context(), g.conn, "intake")
	natstest.Must(g.t, err)
	stored := &events.SecretStored{Secret: events.Secret{Name: newcomersSecret.Name, User: newcomersSecret.User}}
	natstest.Must(g.t, writer.Append(g.t.Context(), []events.Event{{Team: "team-a", Subject: "TOKEN", Data: stored}}))
}

func (g gateway) expectSecret(want string) {
	g.t.Helper()
	natstest.Must(g.t, g.log.CatchUp(g.t.Context()))
	var listed bool
	g.log.Read(func(st *state.State) { listed = len(st.OwnSecrets("user-b")) > 0 })
	if got, _ := g.secrets.Secret(g.t.Context(), newcomersSecret); got != want || listed != (want != "") {
		g.t.Errorf("the secret is %q, want %q; it is listed: %v", got, want, listed)
	}
}

func (g gateway) lastCleared() (sequence uint64) {
	natstest.Must(g.t, g.log.CatchUp(g.t.Context()))
	g.log.Read(func(st *state.State) { sequence = st.Replaced("user-b") })
	return sequence
}

// slowLine holds one write up, from when the test first receives from stall until it does so again.
type slowLine struct {
	net.Conn
	stall atomic.Pointer[chan struct{}]
}

func (l *slowLine) Dial(network, address string) (_ net.Conn, err error) {
	l.Conn, err = net.Dial(network, address)
	return l, err
}

func (l *slowLine) Write(data []byte) (int, error) {
	if stall := l.stall.Swap(nil); stall != nil {
		*stall <- struct{}{}
		*stall <- struct{}{}
	}
	return l.Conn.Write(data)
}

func TestASignInThatStallsTakesNothingFromTheOneThatWasFirst(t *testing.T) {
	server := natstest.Start(t)
	first, stalled := openGateway(t, server), openGateway(t, server)
	first.storeSecret("the predecessor's")

	// One stalls when it has found the name free, and is about to erase that secret.
	line := &slowLine{}
	conn, err := nats.Connect(first.conn.ConnectedUrl(), nats.SetCustomDialer(line))
	natstest.Must(t, err)
	defer conn.Close()
	stalled.secrets, err = vault.Open(t.Context(), conn, "key")
	natstest.Must(t, err)
	stall := make(chan struct{})
	line.stall.Store(&stall)
	cleared := make(chan error)
	go func() { cleared <- stalled.clear() }()
	natstest.Receive(t, stall)

	first.signIn()
	first.expectSecret("")
	first.storeSecret("the newcomer's")
	natstest.Receive(t, stall)
	natstest.Must(t, natstest.Receive(t, cleared))
	first.expectSecret("the newcomer's")

	natstest.Must(t, stalled.clear()) // and one has stalled before it began
	first.expectSecret("the newcomer's")
}

func TestANameIsClearedOnceEachTimeThatItIsFree(t *testing.T) {
	g := openGateway(t, natstest.Start(t))
	addUser(t, g.Store, "user-a")
	natstest.Must(t, g.clear())
	first := g.lastCleared()
	if first == 0 {
		t.Error("a name of which nothing is known is not cleared, so its newcomer could own an agent")
	}
	g.signIn()
	if g.lastCleared() != first {
		t.Error("a second sign-in has cleared the name again, which it could do after the first has added the user")
	}
	change(t, g.Store, applying(events.AccountChange{Action: events.AccountRemove, Name: "user-b"}))
	g.signIn()
	if g.lastCleared() == first {
		t.Error("the name is not cleared after a removal")
	}
}
