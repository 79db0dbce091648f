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
	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// ownAgentFolder is no node's name, so it cannot clash with the folder of berth agent.
const ownAgentFolder = directory.BuiltInAgent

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
	TLS     TLSOptions
	Without []string
	// Ready is called once a job can be placed.
	Ready func(Running)
}

// Running is a stack that is up.
type Running struct {
	// Config reaches it as its first user.
	Config client.Config
	// Options go with Config, for a client in this process.
	Options []nats.Option
}

// Up runs a stack until ctx ends. Its tasks run on after that, and the next Up adopts them.
func Up(ctx context.Context, options UpOptions) error {
	if err := checkRunsTasks(runtime.GOOS); err != nil && !slices.Contains(options.Without, Agent) {
		return err
	}
	unlock, err := disk.Lock(upLock(options.Home), false)
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("another berth up is running in %s; stop it, or set another BERTH_HOME", options.Home)
	} else if err != nil {
		return err
	}
	defer unlock()
	_ = os.WriteFile(upLock(options.Home), []byte(strconv.Itoa(os.Getpid())), 0o600) // on a full disk, ProcessOf knows none
	defer func() { _ = os.Truncate(upLock(options.Home), 0) }()
	for err = errWriteFailed; errors.Is(err, errWriteFailed); {
		err = runUp(ctx, options)
	}
	return err
}

// ProcessOf returns the ID of the berth up in a home, if a config reaches that very stack, and else 0.
func ProcessOf(home string, config client.Config) (pid int) {
	if own, _ := client.ReadConfig(home); own.NATSURL == config.NATSURL {
		text, _ := os.ReadFile(upLock(home))
		pid, _ = strconv.Atoi(string(text))
	}
	return pid
}

func runUp(ctx context.Context, options UpOptions) error {
	monitor, stopServing, err := options.openMonitor(options.Health)
	if err != nil {
		return err
	}
	defer stopServing()
	u := &up{options: options, wiring: wiring{Process: options.Process, monitor: monitor}}
	defer func() {
		for _, undo := range slices.Backward(u.undo) {
			undo()
		}
	}()
	if err := u.open(ctx); err != nil {
		return stopped(ctx, err)
	}
	if err := u.folder.Claim(u.running.Config.User); err != nil {
		return err
	}
	r := newRunner(ctx)
	r.start("storage", false, func(ctx context.Context, _ func()) error { return u.awaitRecovery(ctx, u.writeFailed) })
	u.followDirectory(r, u.door)
	if err := u.startServices(r, slices.DeleteFunc(Services(), u.lacks)); err != nil {
		return err
	}
	if !u.lacks(Agent) {
		options.patient = u.hasOrphanedNodes()
		options.unleased = u.server != nil
		// Without a probe here, the nodes may join only much later.
		r.start(Agent, !u.lacks(Probe), func(ctx context.Context, ready func()) error {
			u.awaitOwnTimeouts(ctx)
			return options.run(ctx, u.Process, u.folder, u.agentConn, u.address, ready)
		})
	}
	return r.wait(func() error {
		monitor.Ready(u.log.CatchUp)
		options.Ready(u.running)
		return nil
	})
}

type up struct {
	wiring
	options   UpOptions
	running   Running
	folder    *agent.Folder
	agentConn *nats.Conn
	address   net.Addr  // the one from which the agent takes its own
	server    *embedded // this and door are nil with an external server
	door      *directory.Door
	protected protection
	undo      []func()
	// writeFailed is nil with an external server.
	writeFailed <-chan error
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

// hasOrphanedNodes reports whether a host's agent is no longer known, as after a restore to a new home.
// Such a node is free once it has been silent for long enough, which it can be only while berth is up.
func (u *up) hasOrphanedNodes() (orphaned bool) {
	u.log.Read(func(st *state.State) {
		orphaned = u.server != nil && slices.ContainsFunc(st.Sites(), func(site *state.Site) bool {
			return site.Backend == events.HostsBackend && u.users.Current().Agent(site.Agent) == nil
		})
	})
	return orphaned
}

func (u *up) lacks(part string) bool { return slices.Contains(u.options.Without, part) }

func (u *up) open(ctx context.Context) (err error) {
	u.accounts, err = openAccounts(u.Home, client.DefaultUser(u.Getenv))
	if err != nil {
		return err
	}
	u.folder, err = agent.OpenFolder(filepath.Join(u.Home, "agents", ownAgentFolder))
	if err != nil {
		return err
	}
	u.undo = append(u.undo, u.folder.Close)
	u.protected, err = u.options.TLS.open(u.Home)
	if err != nil {
		return err
	}
	previous, _ := client.ReadConfig(u.Home) // it only suggests ports and a login
	if strings.HasPrefix(previous.NATSURL, "tls:") && previous.OwnServer && !u.options.TLS.enabled() && !u.options.TLS.Off {
		u.Logger.Warn("the last start had TLS and this one has none, so users and agents who have logged in cannot connect; add --tls")
	}
	if u.options.HTTP != "" && !u.lacks(Gateway) {
		u.http, err = u.protected.listenHTTP(u.options.HTTP, previous.HTTPURL)
		if err != nil {
			return err
		}
		u.undo = append(u.undo, func() { _ = u.http.Close() })
	}
	if external, isExternal := u.external(); isExternal {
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
	u.undo = append(u.undo, u.log.Close)
	if u.writeFailed != nil {
		u.undo = append(u.undo, backup.In(u.Home).KeepMark(u.log.Sequence))
	}
	err = u.openDirectory(ctx, u.server != nil)
	if err == nil && u.server != nil {
		err = u.admitOwnAgent(ctx)
	}
	if err != nil {
		return err
	}
	config := &u.running.Config
	*config = u.operator(previous).config(*config, u.server != nil)
	config.HTTPURL, config.HTTPCA, config.PublicHTTPHost = previous.HTTPURL, previous.HTTPCA, previous.PublicHTTPHost
	if u.http != nil {
		u.protected.recordHTTP(config, u.http.Addr())
	}
	return disk.Write(filepath.Join(u.Home, client.ConfigFile), u.running.Config)
}

func (u *up) dial(ctx context.Context, name string, config client.Config, options ...nats.Option) (*nats.Conn, error) {
	conn, err := u.connect(ctx, name, config, options...)
	if err == nil {
		u.undo = append(u.undo, conn.Close)
	}
	return conn, err
}

func (u *up) joinExternal(ctx context.Context, external client.Config) (err error) {
	u.conn, err = u.dial(ctx, "services", external)
	if err != nil {
		return err
	}
	u.warnOfServer(u.conn)
	u.agentConn, err = u.dial(ctx, Agent, external)
	if err != nil {
		return err
	}
	u.address, u.running.Config = localAddress(u.agentConn), external
	return nil
}

func (u *up) startEmbedded(ctx context.Context, previousURL string) error {
	var address *net.TCPAddr
	if u.options.Listen != "" {
		// The server cannot take a listener, so this one only finds the port.
		listener, err := listen("--listen", u.options.Listen, previousURL)
		if err != nil {
			return err
		}
		address = listener.Addr().(*net.TCPAddr)
		if err := listener.Close(); err != nil {
			return err
		}
	}
	server := &embedded{home: u.Home, address: address, tls: u.protected.config, accounts: u.accounts, logger: u.Logger}
	err := server.start(ctx)
	if err != nil {
		return err
	}
	u.undo, u.writeFailed = append(u.undo, server.stop), server.log.writeFailed
	inProcess := nats.InProcessServer(server)
	as := func(user, password string) client.Config {
		return client.Config{NATSURL: "nats://in-process", NATSUser: user, NATSPassword: password}
	}
	u.conn, err = u.dial(ctx, "services", as(serviceUser, u.accounts.ServicePassword), inProcess)
	if err != nil {
		return err
	}
	u.server = server
	u.address, u.running = address, Running{Config: as("", ""), Options: []nats.Option{inProcess}}
	if address != nil {
		u.running.Config.NATSURL, u.running.Config.PublicHost = u.protected.reach("nats", "tls", address)
		u.running.Config.NATSCA = u.protected.authority
	}
	return nil
}

// admitOwnAgent also brings the embedded server up to date with the directory.
func (u *up) admitOwnAgent(ctx context.Context) error {
	u.door = &directory.Door{Server: u.server.Name(), Servers: 1, Apply: u.server.admit}
	own := directory.Agent{Name: directory.BuiltInAgent, ID: u.folder.Identity.ID}
	login := client.Config{NATSURL: "nats://in-process", NATSUser: own.NATSUser(), NATSPassword: u.accounts.derivedPassword(own.NATSUser())}
	_, err := u.users.Change(ctx, func(d *directory.Directory) error { return d.Enrol(own, login.NATSPassword, time.Now().UTC()) })
	if err == nil {
		err = u.server.admit(ctx, u.users.Current())
	}
	if err == nil {
		u.agentConn, err = u.dial(ctx, Agent, login, nats.InProcessServer(u.server))
	}
	return err
}

func (p Process) warnOfServer(conn *nats.Conn) {
	for _, warning := range eventlog.ServerWarnings(conn) {
		p.Logger.Warn(warning)
	}
}
