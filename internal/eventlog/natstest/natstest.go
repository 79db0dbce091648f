// Package natstest gives a test a real NATS server of its own, on loopback.
package natstest

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
)

// Patience bounds every wait. Only a failing test reaches it.
const Patience = 60 * time.Second

// Server is a NATS server with JetStream and one account.
type Server struct {
	// Store is the folder of its streams.
	Store string

	t       testing.TB
	port    int
	running *server.Server
	conns   sync.Map // of *nats.Conn
}

// Start starts a server that ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{Store: t.TempDir(), t: t, port: server.RANDOM_PORT}
	s.start()
	t.Cleanup(s.stop)
	return s
}

func (s *Server) start() {
	s.t.Helper()
	running, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: s.port, NoSigs: true, NoLog: true, MaxPayload: streams.MaxPayload,
		JetStream: true, StoreDir: s.Store, JetStreamMaxStore: 1 << 40, JetStreamMaxMemory: 1 << 30,
	})
	Must(s.t, err)
	running.Start()
	if !running.ReadyForConnections(Patience) {
		s.t.Fatal("the NATS server did not start")
	}
	s.running = running
	s.port = running.Addr().(*net.TCPAddr).Port
}

func (s *Server) stop() {
	s.running.Shutdown()
	s.running.WaitForShutdown()
}

// Restart stops the server, and starts it again with the same port and streams.
// It returns once the connections are back.
func (s *Server) Restart() {
	s.t.Helper()
	reconnects := map[*nats.Conn]uint64{}
	for key := range s.conns.Range {
		conn := key.(*nats.Conn)
		if conn.IsConnected() {
			reconnects[conn] = conn.Stats().Reconnects
		}
	}
	s.stop()
	s.start()
	for conn, before := range reconnects {
		isBack := func() bool { return conn.Stats().Reconnects > before && conn.IsConnected() }
		Eventually(s.t, "a connection to come back", isBack)
	}
}

// Connect opens a connection that, like those of the services, buffers nothing while it reconnects.
func (s *Server) Connect() *nats.Conn {
	s.t.Helper()
	conn, err := nats.Connect(s.running.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1),
		nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.SetCustomDialer(&dialer{}))
	Must(s.t, err)
	s.t.Cleanup(conn.Close)
	s.conns.Store(conn, nil)
	return conn
}

// Hold keeps one of its connections away from the server until resume is called.
func (s *Server) Hold(conn *nats.Conn) (resume func()) {
	held := &conn.Opts.CustomDialer.(*dialer).held
	held.Store(true)
	Must(s.t, conn.ForceReconnect())
	return func() {
		held.Store(false)
		Eventually(s.t, "the connection", conn.IsConnected)
	}
}

type dialer struct{ held atomic.Bool }

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	if d.held.Load() {
		return nil, errors.New("the test holds this connection")
	}
	return net.Dial(network, address)
}

// Open follows the log for the rest of the test.
func Open(t testing.TB, conn *nats.Conn) *eventlog.Log {
	t.Helper()
	log, err := eventlog.Open(Context(t), conn, nil)
	Must(t, err)
	t.Cleanup(log.Close)
	return log
}

// Subscribe returns a subscription that the server already knows of.
func Subscribe(t testing.TB, conn *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	subscription, err := conn.SubscribeSync(subject)
	Must(t, err)
	Must(t, conn.Flush())
	return subscription
}

// Next decodes a subscription's next message.
func Next[T any](t testing.TB, subscription *nats.Subscription) (value T) {
	t.Helper()
	message, err := subscription.NextMsg(Patience)
	Must(t, err)
	Must(t, json.Unmarshal(message.Data, &value))
	return value
}

// Receive takes a channel's next value.
func Receive[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for a %T", value)
	}
	return value
}

// Eventually returns once a condition holds. What completes "gave up waiting for".
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > Patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
