package natsserver

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/crypto/bcrypt"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/loopback"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

var (
	enrolled  = flag.Int("agents", 100_000, "how many agents BenchmarkFleet enrols")
	connected = flag.Int("connected", 1000, "how many agents a benchmark connects")
)

const agentPassword = "the password of every agent"

// fleet is an embedded server with a directory and a log.
type fleet struct {
	testing.TB
	*Embedded
	conn  *nats.Conn
	users *auth.Store
}

func agentOf(number int) auth.Agent {
	return auth.Agent{Name: fmt.Sprint("gpu-", number), ID: fmt.Sprintf("%016d", number), OwnNodeOnly: true}
}

// directoryOf makes one by way of a home's copy, so that only one password is hashed.
func directoryOf(t testing.TB, agents int) *auth.Directory {
	hash, err := bcrypt.GenerateFromPassword([]byte(agentPassword), bcrypt.MinCost)
	natstest.Must(t, err)
	written := auth.Directory{Version: 1, Changes: agents}
	for i := range agents {
		agent := agentOf(i)
		agent.PasswordHash = string(hash)
		written.Recent = append(written.Recent, &agent)
	}
	home := t.TempDir()
	natstest.Must(t, disk.Write(filepath.Join(home, "directory.json"), written))
	copied, err := auth.ReadCopy(home)
	natstest.Must(t, err)
	return copied.Directory
}

func startFleet(t testing.TB, agents int) *fleet {
	home := t.TempDir()
	keys, err := auth.OpenKeys(home, "user-a")
	natstest.Must(t, err)
	f := &fleet{TB: t}
	f.Embedded, err = Start(t.Context(), Options{
		Home: home, Keys: keys, Logger: slog.New(slog.DiscardHandler),
		Address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: server.RANDOM_PORT},
	})
	natstest.Must(t, err)
	t.Cleanup(f.Stop)
	f.conn = f.logIn(auth.ServiceUser, keys.ServicePassword)
	f.users, err = auth.Open(t.Context(), f.conn)
	natstest.Must(t, err)
	f.change(func(d *auth.Directory) error {
		*d = *directoryOf(t, agents)
		return nil
	})
	f.change(func(*auth.Directory) error { return nil }) // they go into pages
	return f
}

func (f *fleet) change(edit func(*auth.Directory) error) {
	_, err := f.users.Change(f.Context(), "", edit)
	natstest.Must(f, err)
	natstest.Must(f, f.Accounts().Apply(f.Context(), f.users.Current()))
}

// logIn takes no file descriptor.
func (f *fleet) logIn(user, password string) *nats.Conn {
	login := InProcessLogin(user, password)
	conn, err := login.Dial(f.InProcess(), nats.NoReconnect())
	natstest.Must(f, err)
	f.Cleanup(conn.Close)
	return conn
}

func (f *fleet) connect(number int) *nats.Conn {
	return f.logIn(agentOf(number).NATSUser(), agentPassword)
}

func TestAnAgentOfAPageIsCutOffOnceItIsRemovedOrRotated(t *testing.T) {
	f := startFleet(t, 1000)
	if len(f.users.Current().Pages) == 0 {
		t.Fatal("there is no page")
	}
	if limit, err := f.server.Varz(nil); err != nil || limit.MaxConn < 1_000_000 {
		t.Errorf("the server does not take a large fleet's connections (%v)", err)
	}
	bystander := f.connect(999)
	for number, action := range []string{events.AccountRemove, events.AccountRotate} {
		agent, conn := agentOf(number), f.connect(number)
		f.change(func(d *auth.Directory) error {
			change := events.AccountChange{Action: action, Name: agent.Name, Agent: true}
			_, err := d.Apply(client.WithNewCredentials(change), time.Now())
			return err
		})
		natstest.Eventually(t, "the connection to close", conn.IsClosed)
		_, err := nats.Connect(f.server.ClientURL(), nats.UserInfo(agent.NATSUser(), agentPassword))
		if !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("after %s, the agent's login gets %v", action, err)
		}
	}
	natstest.Must(t, bystander.Flush())
}

func memoryInUse() float64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc + memory.StackInuse)
}

// BenchmarkFleet has what one more agent costs in a large fleet.
func BenchmarkFleet(b *testing.B) {
	f := startFleet(b, *enrolled)
	b.Run("open", func(b *testing.B) {
		before := memoryInUse()
		var users *auth.Store
		for b.Loop() {
			var err error
			users, err = auth.Open(b.Context(), f.conn)
			natstest.Must(b, err)
		}
		b.ReportMetric((memoryInUse()-before)/float64(len(users.Current().Agents())), "B/agent")
	})
	b.Run("look-up", func(b *testing.B) {
		agents := f.users.Current().Agents()
		for i := 0; b.Loop(); i++ {
			if f.users.Current().Agent(agents[i%len(agents)].ID) == nil {
				b.Fatal("an agent is missing")
			}
		}
	})
	b.Run("login", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			f.connect(i % *enrolled).Close()
		}
	})
	b.Run("heartbeat", func(b *testing.B) {
		_, err := f.conn.Subscribe("berth.agent.>", func(message *nats.Msg) { _ = message.Respond(nil) })
		natstest.Must(b, err)
		natstest.Must(b, f.conn.Flush())
		before := memoryInUse()
		conns := make([]*nats.Conn, *connected)
		for i := range conns {
			conns[i] = f.connect(*enrolled - 1 - i)
			defer conns[i].Close()
		}
		each := (memoryInUse() - before) / float64(len(conns))
		for i := 0; b.Loop(); i++ {
			subject := wire.AgentSubject(agentOf(*enrolled-1-i%len(conns)).ID, wire.TopicHeartbeat)
			_, err := conns[i%len(conns)].Request(subject, nil, natstest.Patience)
			natstest.Must(b, err)
		}
		b.ReportMetric(each, "B/connection")
	})

	log := natstest.Open(b, f.conn)
	var publishing sync.WaitGroup
	publishing.Go(func() { f.users.PublishChanges(b.Context(), slog.New(slog.DiscardHandler)) })
	b.Cleanup(publishing.Wait)
	agents := *enrolled
	awaitFacts := func() {
		for log.Sequence() < uint64(agents) {
			natstest.Must(b, log.CatchUp(b.Context()))
		}
	}
	enrol := func() {
		f.change(func(d *auth.Directory) error { return d.Enrol(agentOf(agents), agentPassword, time.Now()) })
		agents++
	}
	awaitFacts()
	b.Run("enrol", func(b *testing.B) {
		for b.Loop() {
			enrol()
		}
	})
	awaitFacts()
	b.Run("enrol until the fact is stored", func(b *testing.B) {
		for b.Loop() {
			enrol()
			awaitFacts()
		}
	})
}

// BenchmarkReload has what any change costs beside an external server.
func BenchmarkReload(b *testing.B) {
	home := b.TempDir()
	keys, err := auth.OpenKeys(home, "user-a")
	natstest.Must(b, err)
	ports, err := loopback.FreePorts(1)
	natstest.Must(b, err)
	plan := Plan{ConfigFile: filepath.Join(home, "nats.conf"), Listen: "127.0.0.1:" + ports[0], StoreDir: home}
	natstest.Must(b, plan.Write(keys, certs.TLS{}, nil))
	settings, err := server.ProcessConfigFile(plan.ConfigFile)
	natstest.Must(b, err)
	settings.NoSigs, settings.NoLog = true, true
	stock, err := server.NewServer(settings)
	natstest.Must(b, err)
	stock.Start()
	defer stock.Shutdown()
	natstest.Eventually(b, "the server", func() bool { return stock.ReadyForConnections(time.Second) })
	accounts, err := External(plan.ConfigFile, "", keys, client.Config{})
	natstest.Must(b, err)
	d := directoryOf(b, *connected)
	natstest.Must(b, accounts.Apply(b.Context(), d))
	for _, agent := range d.Agents() {
		conn, err := nats.Connect(stock.ClientURL(), nats.UserInfo(agent.NATSUser(), agentPassword))
		natstest.Must(b, err)
		defer conn.Close()
		_, err = conn.SubscribeSync("berth.order." + agent.ID + ".>")
		natstest.Must(b, err)
	}
	for b.Loop() {
		natstest.Must(b, accounts.Apply(b.Context(), d))
	}
}
