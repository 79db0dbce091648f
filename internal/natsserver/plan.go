package natsserver

import (
	"fmt"
	"net"
	"strings"

	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/pkg/events"
)

// Plan describes one stock nats-server, alone or in a cluster. Addresses are HOST:PORT.
type Plan struct {
	Name string
	// ConfigFile is the file to write for it.
	ConfigFile string
	// Listen is its address for clients, and RouteListen that for the other servers.
	Listen, RouteListen string
	// Routes are the addresses that it dials. It learns of no others, so they may be proxies.
	Routes []string
	// Monitor is the address of its HTTP monitoring. Empty, it has none.
	Monitor string
	// StoreDir is where it keeps its data. Empty, that is left to its command line.
	StoreDir string
}

// PlanCluster reads NAME=HOST:PORT:ROUTE_PORT for each server, and has each dial all the others.
// A server's file is NAME.conf in the folder.
func PlanCluster(given []string, folder string) ([]Plan, error) {
	var plans []Plan
	taken := map[string]bool{}
	for _, text := range given {
		plan, err := parsePlan(text, folder)
		if err != nil {
			return nil, err
		}
		for _, own := range []string{plan.Name, plan.Listen, plan.RouteListen} {
			if taken[own] {
				return nil, fmt.Errorf("--server has %s twice; "+
					"each server needs a name and two addresses of its own", own)
			}
			taken[own] = true
		}
		plans = append(plans, plan)
	}
	if len(plans) < 3 {
		return nil, fmt.Errorf("a cluster of %d cannot outlast the loss of a server; "+
			"give --server three times or more", len(plans))
	}
	for i := range plans {
		for j, other := range plans {
			if i != j {
				plans[i].Routes = append(plans[i].Routes, other.RouteListen)
			}
		}
	}
	return plans, nil
}

func parsePlan(text, folder string) (Plan, error) {
	name, addresses, _ := strings.Cut(text, "=")
	lastColon := max(0, strings.LastIndexByte(addresses, ':'))
	listen := addresses[:lastColon]
	host, _, err := net.SplitHostPort(listen)
	if err != nil || host == "" || strings.ContainsAny(host, ",/@ ") || !events.ValidName(name) {
		return Plan{}, fmt.Errorf("--server %q is not NAME=HOST:PORT:ROUTE_PORT, like nats-1=10.0.0.1:4222:6222", text)
	}
	routeListen := net.JoinHostPort(host, addresses[lastColon+1:])
	for _, address := range []string{listen, routeListen} {
		if _, port, err := netaddr.Split("--server", address); err != nil || port == "0" {
			return Plan{}, fmt.Errorf("--server %q needs ports from 1 to 65535", text)
		}
	}
	return Plan{Name: name, ConfigFile: folder + "/" + name + ".conf", Listen: listen, RouteListen: routeListen}, nil
}

// URLs is what clients are given to reach any of the servers.
func URLs(plans []Plan) string {
	urls := make([]string, len(plans))
	for i, plan := range plans {
		urls[i] = "nats://" + plan.Listen
	}
	return strings.Join(urls, ",")
}
