package stack

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"runtime"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/pkg/events"
)

// Offer is what an agent offers: the simulated nodes of Fleet, or else this machine.
type Offer struct {
	Fleet     []events.Node
	Name      string
	Labels    map[string]string
	Advertise string
	Scratch   string
	Docker    agent.Docker
	// Join gets the agent an account, if it has none that works.
	Join *Ticket

	patient, unleased bool
}

func (o Offer) run(ctx context.Context, p Process, folder *agent.Folder, conn *nats.Conn, local net.Addr, ready func()) error {
	config := agent.Config{Folder: folder, Conn: conn, Logger: p.Logger.With("service", Agent), Docker: o.Docker, Scratch: o.Scratch, Patient: o.patient, Ready: ready}
	config.Rules, config.Private = p.Settings.Hosts, []string{p.Home, p.Settings.NATS.Credentials}
	config.DiskReserve = p.reserve()
	config.Unleased = o.unleased
	// This name keeps working after the binary has been replaced or, by go run, removed.
	config.Executable = "/proc/self/exe"
	address := cmp.Or(o.Advertise, advertised(local))
	if o.Fleet == nil {
		config.Host = agent.LocalHost(o.Name, address, o.Labels)
	}
	for _, node := range o.Fleet {
		node.Address = address
		config.Fleet = append(config.Fleet, node)
	}
	return agent.Run(ctx, config)
}

// checkRunsTasks refuses at the start what would otherwise fail job by job.
func checkRunsTasks(system string) error {
	if system == "linux" {
		return nil
	}
	return fmt.Errorf("tasks run only on Linux, and this is %s. From here, use a stack elsewhere with berth login, "+
		"or run berth up --without agent and have Linux hosts join it", system)
}

// localAddress is the address from which this machine reaches NATS, and so likely the other nodes.
func localAddress(conn *nats.Conn) net.Addr {
	address, err := netip.ParseAddrPort(conn.LocalAddr())
	if err != nil {
		return nil
	}
	return net.TCPAddrFromAddrPort(address)
}

// RunAgent offers a machine to a stack elsewhere until ctx ends.
func RunAgent(ctx context.Context, p Process, offer Offer, healthAddress string, ready func()) error {
	if err := checkRunsTasks(runtime.GOOS); err != nil {
		return err
	}
	monitor, stopServing, err := p.openMonitor(healthAddress)
	if err != nil {
		return err
	}
	defer stopServing()
	folder, err := agent.OpenFolder(agentFolder(p.Home, offer.Name))
	if err != nil {
		return err
	}
	defer folder.Close()
	conn, err := agentLogin{Process: p, offer: offer, folder: folder, path: agentFolder(p.Home, offer.Name)}.open(ctx)
	if err != nil {
		return stopped(ctx, err)
	}
	defer conn.Close()
	if err := p.claimAgent(folder, offer); err != nil {
		return err
	}
	// The connection gives up only when the server keeps refusing its credentials.
	running, stop := context.WithCancel(ctx)
	defer stop()
	conn.SetClosedHandler(func(*nats.Conn) { stop() })
	err = offer.run(running, p, folder, conn, localAddress(conn), func() {
		monitor.Ready(conn.FlushWithContext)
		ready()
	})
	if conn.IsClosed() {
		return fmt.Errorf("%w (%w)", errRevoked, conn.LastError())
	}
	return stopped(ctx, err)
}

func agentFolder(home, name string) string { return filepath.Join(home, "agents", name) }
