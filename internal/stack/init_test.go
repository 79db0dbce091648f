package stack

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
)

func TestInitGivesEachPartyAnAccountAndKeepsThem(t *testing.T) {
	agentHome := t.TempDir()
	options := InitOptions{
		Home: t.TempDir(), FirstUser: "user-a", NATSURL: "nats://127.0.0.1:1", ServerConfig: filepath.Join(t.TempDir(), "nats.conf"),
		AgentHomes: map[string]string{"node": agentHome},
	}
	natstest.Must(t, Init(options))
	first, err := os.ReadFile(options.ServerConfig)
	natstest.Must(t, err)
	running, err := agent.OpenFolder(agentFolder(agentHome, "node"))
	natstest.Must(t, err)
	defer running.Close()
	natstest.Must(t, Init(options))
	if second, _ := os.ReadFile(options.ServerConfig); string(first) != string(second) {
		t.Errorf("the server's settings changed from\n%s\nto\n%s", first, second)
	}

	settings, err := server.ProcessConfigFile(options.ServerConfig)
	natstest.Must(t, err)
	settings.DontListen, settings.HTTPPort, settings.NoSigs, settings.StoreDir = true, 0, true, t.TempDir()
	broker, err := server.NewServer(settings)
	natstest.Must(t, err)
	broker.Start()
	defer broker.WaitForShutdown()
	defer broker.Shutdown()
	natstest.Eventually(t, "the server", func() bool { return broker.ReadyForConnections(natstest.Patience) })
	user, err := client.ReadConfig(options.Home)
	natstest.Must(t, err)
	for name, password := range map[string]string{user.NATSUser: user.NATSPassword, running.Identity.NATSUser: running.Identity.NATSPassword} {
		conn, err := nats.Connect("nats://in-process", nats.InProcessServer(broker), nats.UserInfo(name, password))
		natstest.Must(t, err)
		streams, err := jetstream.New(conn)
		natstest.Must(t, err)
		if _, err := streams.AccountInfo(natstest.Context(t)); !errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
			t.Errorf("%s reaches the streams: %v", name, err)
		}
		conn.Close()
	}
}

func TestHealthFollowsTheProcess(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	natstest.Must(t, err)
	address := free.Addr().String()
	natstest.Must(t, free.Close())
	monitor, stop, err := Process{Logger: slog.New(slog.DiscardHandler)}.openMonitor(address)
	natstest.Must(t, err)
	expect := func(want string) {
		t.Helper()
		if err := telemetry.CheckHealth(t.Context(), address); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expect("still starting")
	monitor.Ready(func(context.Context) error { return nil })
	natstest.Must(t, telemetry.CheckHealth(t.Context(), address))
	monitor.Ready(func(context.Context) error { return errors.New("no route") })
	expect("no route")
	stop()
	expect("nothing answers at " + address)
}
