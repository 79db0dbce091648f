package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// The addresses on which a stack listens unless it is told otherwise.
const (
	DefaultListen = "127.0.0.1:4222"
	DefaultHTTP   = "127.0.0.1:8422"
)

// UpOptions shape a whole stack in one process.
type UpOptions struct {
	Process
	Offer
	// Listen is the embedded server's address. Empty, it serves this process alone.
	Listen string
	// HTTP is the gateway's address. Empty, it has none.
	HTTP string
	// Health is another address for health checks and metrics, if it is not empty.
	Health  string
	TLS     certs.Options
	Without []string
	// Ready is called once a job can be placed.
	Ready func(Running)
}

// Running is a stack that is up.
type Running struct {
	// Config reaches it as the home's user.
	Config client.Config
	// Options go with Config, for a client in this process.
	Options []nats.Option
}

var errWriteFailed = errors.New("the server must start again after a failed write")

// Up runs a stack until ctx ends. Its tasks run on after that, and the next Up adopts them.
func Up(ctx context.Context, options UpOptions) error {
	if err := checkRunsTasks(runtime.GOOS); err != nil && !slices.Contains(options.Without, Agent) {
		return err
	}
	lock := upLock(options.Home)
	unlock, err := disk.Lock(lock, false)
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("another berth up is running in %s; stop it, or set another BERTH_HOME", options.Home)
	}
	if err != nil {
		return err
	}
	defer unlock()
	_ = os.WriteFile(lock, []byte(strconv.Itoa(os.Getpid())), 0o600) // on a full disk, ProcessOf knows none
	defer func() { _ = os.Truncate(lock, 0) }()
	for {
		err := runUp(ctx, options)
		if !errors.Is(err, errWriteFailed) {
			return err
		}
	}
}

func upLock(home string) string { return filepath.Join(home, "up.lock") }

// ProcessOf returns the ID of the berth up in a home, if a config reaches that very stack, and else 0.
func ProcessOf(home string, config client.Config) (pid int) {
	own, _ := client.ReadConfig(home)
	if own.NATSURL == config.NATSURL {
		text, _ := os.ReadFile(upLock(home))
		pid, _ = strconv.Atoi(string(text))
	}
	return pid
}

// up is one run of berth up, from the start of its server to its end.
type up struct {
	wiring
	options UpOptions
	running Running
	tls     certs.TLS
	// server is nil if the stack uses an external one.
	server   *natsserver.Embedded
	cleanups []func()

	agentFolder *agent.Folder
	agentConn   *nats.Conn
	// localAddress is the one from which the agent takes its own.
	localAddress net.Addr
}

func runUp(ctx context.Context, options UpOptions) error {
	monitor, stopServing, err := options.openMonitor(options.Health)
	if err != nil {
		return err
	}
	defer stopServing()
	u := &up{options: options, wiring: wiring{Process: options.Process, monitor: monitor}}
	defer u.close()
	if err := u.open(ctx); err != nil {
		return ignoreInterrupt(ctx, err)
	}
	if err := u.agentFolder.Claim(u.running.Config.User); err != nil {
		return err
	}

	g := newGroup(ctx)
	var accounts *auth.Server
	if u.server != nil {
		accounts = u.server.Accounts()
		g.startInBackground("storage", u.restartAfterWriteFailure)
	}
	u.followDirectory(g, accounts)
	if err := u.startServices(g, slices.DeleteFunc(Services(), u.lacks)); err != nil {
		return err
	}
	if !u.lacks(Agent) {
		u.startAgent(g)
	}
	return g.wait(func() {
		monitor.Ready(u.log.CatchUp)
		options.Ready(u.running)
	})
}

func (u *up) lacks(part string) bool { return slices.Contains(u.options.Without, part) }

func (u *up) onClose(cleanup func()) { u.cleanups = append(u.cleanups, cleanup) }

func (u *up) close() {
	for _, cleanup := range slices.Backward(u.cleanups) {
		cleanup()
	}
}

// open gets all that the services and the agent need, and then writes the home's login.
func (u *up) open(ctx context.Context) (err error) {
	u.keys, err = auth.OpenKeys(u.Home, client.DefaultUser(u.Getenv))
	if err != nil {
		return err
	}
	// No node can have this name, so the folder cannot clash with one of berth agent.
	u.agentFolder, err = agent.OpenFolder(agentFolder(u.Home, auth.BuiltInAgent))
	if err != nil {
		return err
	}
	u.onClose(u.agentFolder.Close)
	previous, _ := client.ReadConfig(u.Home) // it only suggests ports and a login
	if err := u.openListener(previous); err != nil {
		return err
	}
	external, isExternal := u.external()
	if isExternal {
		err = u.joinExternal(ctx, external)
	} else {
		err = u.startEmbedded(ctx, previous.NATSURL)
	}
	if err != nil {
		return err
	}
	u.log, err = u.openLog(ctx, u.conn)
	if err != nil {
		return err
	}
	u.onClose(u.log.Close)
	if u.server != nil {
		u.onClose(backup.KeepMark(string(natsserver.FolderOf(u.Home)), u.log.LastMessage))
	}
	if err := u.openDirectory(ctx, u.server != nil); err != nil {
		return err
	}
	if u.server != nil {
		if err := u.connectBuiltInAgent(ctx); err != nil {
			return err
		}
	}
	return u.writeLogin(previous)
}

// openListener sets up TLS, and the gateway's listener if there is to be one.
func (u *up) openListener(previous client.Config) (err error) {
	u.tls, err = u.options.TLS.Open(u.Home)
	if err != nil {
		return err
	}
	hadTLS := previous.OwnServer && strings.HasPrefix(previous.NATSURL, "tls:")
	if hadTLS && !u.options.TLS.Enabled() && !u.options.TLS.Off {
		u.Logger.Warn("the last start had TLS and this one has none, " +
			"so users and agents who have logged in cannot connect; add --tls")
	}
	if u.options.HTTP == "" || u.lacks(Gateway) {
		return nil
	}
	u.http, err = u.tls.ListenHTTP(u.options.HTTP, previous.HTTPURL)
	if err == nil {
		u.onClose(func() { _ = u.http.Close() })
	}
	return err
}

func (u *up) dial(ctx context.Context, name string, config client.Config, options ...nats.Option) (*nats.Conn, error) {
	conn, err := u.connect(ctx, name, config, options...)
	if err == nil {
		u.onClose(conn.Close)
	}
	return conn, err
}

func (u *up) joinExternal(ctx context.Context, external client.Config) (err error) {
	u.conn, err = u.dial(ctx, "services", external)
	if err != nil {
		return err
	}
	u.warn(natsserver.Warnings(u.conn))
	u.agentConn, err = u.dial(ctx, Agent, external)
	if err != nil {
		return err
	}
	u.localAddress = localAddress(u.agentConn)
	u.running.Config = external
	return nil
}

func (u *up) startEmbedded(ctx context.Context, previousURL string) error {
	var address *net.TCPAddr
	if u.options.Listen != "" {
		// The server cannot take a listener, so this one only finds the port.
		listener, err := netaddr.Listen("--listen", u.options.Listen, previousURL)
		if err != nil {
			return err
		}
		address = listener.Addr().(*net.TCPAddr)
		if err := listener.Close(); err != nil {
			return err
		}
	}
	server, err := natsserver.Start(ctx, natsserver.Options{
		Home: u.Home, Keys: u.keys, Address: address, TLS: u.tls.Config, Logger: u.Logger,
	})
	if err != nil {
		return err
	}
	u.onClose(server.Stop)
	u.server = server
	u.localAddress = address
	u.running = Running{Config: natsserver.InProcessLogin("", ""), Options: []nats.Option{server.InProcess()}}
	if address != nil {
		u.running.Config.NATSURL, u.running.Config.PublicHost = u.tls.URL("nats", "tls", address)
		u.running.Config.NATSCA = u.tls.AuthorityPath
	}
	login := natsserver.InProcessLogin(auth.ServiceUser, u.keys.ServicePassword)
	u.conn, err = u.dial(ctx, "services", login, server.InProcess())
	return err
}

// connectBuiltInAgent enrols the agent, and brings the embedded server up to date with the directory.
func (u *up) connectBuiltInAgent(ctx context.Context) error {
	builtIn := auth.Agent{Name: auth.BuiltInAgent, ID: u.agentFolder.Identity.ID}
	password := u.keys.DerivedPassword(builtIn.NATSUser())
	enrol := func(d *auth.Directory) error { return d.Enrol(builtIn, password, time.Now().UTC()) }
	if _, err := u.users.Change(ctx, "", enrol); err != nil {
		return err
	}
	err := u.server.Accounts().Apply(ctx, u.users.Current())
	if err != nil {
		return err
	}
	login := natsserver.InProcessLogin(builtIn.NATSUser(), password)
	u.agentConn, err = u.dial(ctx, Agent, login, u.server.InProcess())
	return err
}

// writeLogin lets commands with the same home reach the stack.
func (u *up) writeLogin(previous client.Config) error {
	login, valid := u.users.HomeLogin(u.keys, previous)
	if !valid {
		u.Logger.Warn("this home's own login has been revoked; berth user recover gives it another", "user", login.Name)
	}
	config := login.Config(u.running.Config, u.server != nil)
	if u.http != nil {
		u.tls.RecordHTTP(&config, u.http.Addr())
	} else { // a gateway may run in another process
		config.HTTPURL = previous.HTTPURL
		config.HTTPCA = previous.HTTPCA
		config.PublicHTTPHost = previous.PublicHTTPHost
	}
	u.running.Config = config
	return auth.WriteLogin(u.Home, config)
}

func (u *up) startAgent(g *group) {
	config := u.agentConfig(u.options.Offer, u.agentFolder, u.agentConn, u.localAddress)
	config.Patient = u.hasOrphanedNodes()
	config.Unleased = u.server != nil
	run := func(ctx context.Context, ready func()) error {
		u.awaitOwnTimeouts(ctx)
		config.Ready = ready
		return agent.Run(ctx, config)
	}
	if u.lacks(Probe) { // the nodes may then join only much later
		g.startInBackground(Agent, func(ctx context.Context) error { return run(ctx, func() {}) })
	} else {
		g.start(Agent, run)
	}
}

// awaitOwnTimeouts gives intake a moment to put the settings in force. A node that joined before would
// keep a longer timeouts.lost until its next report.
func (u *up) awaitOwnTimeouts(ctx context.Context) {
	if u.lacks(Intake) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // another intake may be the active one
	defer cancel()
	own := config.FillPolicy(u.Settings.Policy).Timeouts.Lost
	_ = u.log.Wait(ctx, func(st *state.State) bool { return st.Policy.Timeouts.Lost <= own })
}

// hasOrphanedNodes reports whether a host's agent is not in the directory, as after a restore to a new home.
// Such a node is free once it has been silent for long enough, which it can be only while berth is up.
func (u *up) hasOrphanedNodes() (orphaned bool) {
	u.log.Read(func(st *state.State) {
		orphaned = slices.ContainsFunc(st.Sites(), func(site *state.Site) bool {
			return site.Backend == events.HostsBackend && u.isStranger(site.Agent)
		})
	})
	return orphaned
}

// restartAfterWriteFailure returns errWriteFailed once a write has failed and the disk has room again.
func (u *up) restartAfterWriteFailure(ctx context.Context) error {
	cause := u.server.AwaitWriteFailure(ctx)
	if cause == "" {
		return nil
	}
	u.Logger.Error("a write to the disk has failed; berth starts again once there is room, and tasks run on",
		"cause", cause)
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-ticks:
			if u.room() == nil {
				return errWriteFailed
			}
		case <-ctx.Done():
			return nil
		}
	}
}
