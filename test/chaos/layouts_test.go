//go:build e2e

package chaos

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/stack"
)

// writeSettings has the log trimmed many times in a run. No node may be lost, since its jobs would rightly run again.
func (s *testbed) writeSettings() {
	usual := fmt.Sprintf("storage: {facts: %d}\ntimeouts: {lost: 1h, start: 1h}\n", max(1000, *leastJobs))
	s.home.Settings(cmp.Or(s.settings, usual) + fmt.Sprintf("\nchannels: {hook: {webhook: %q}}\n", s.hook.URL))
}

// scale has the fleet and the load's window keep up with a higher rate.
func scale() int { return max(1, *perSecond/50) }

func (s *testbed) fleet(name string) string {
	return s.home.Write(name+".yaml", fmt.Sprintf("nodes: [{name: %s, count: 2, gpus: [{name: NVIDIA L4, count: %d}], cpu: 512, memory: 4TB}]\n", name, 4*scale()))
}

// single is berth up on one machine, with standbys for all its services and a second agent on the others.
func (s *testbed) single() {
	s.writeSettings()
	first := s.machines[0]
	s.run("up", first, s.home, s.binary, "up", "--tls", "--listen", first.address+":4222", "--http", "127.0.0.1:0", "--fleet", s.fleet("near")).awaitReady()
	s.run("standby", s.machines[1], s.home, append([]string{s.binary, "serve"}, stack.Services()...)...)
	s.run("agent", s.machines[2], s.home, s.binary, "agent", "--name", "far", "--fleet", s.fleet("far"))
	s.awaitReady()
}

// cluster is a NATS server on each machine, each service on two of them, and two agents.
func (s *testbed) cluster() {
	s.writeSettings()
	args := []string{"init", "--tls", "--server-config", "nats", "--agent", "m1=" + s.home.Path, "--agent", "m2=" + s.home.Path}
	for _, m := range s.machines {
		args = append(args, "--server", m.name+"="+m.address+":4222:6222")
	}
	s.home.OK(args...)
	server, err := exec.LookPath("nats-server")
	if err != nil {
		s.t.Fatalf("%v; task chaos installs it", err)
	}
	for i, m := range s.machines {
		config := filepath.Join("nats", m.name+".conf")
		s.run("nats", m, s.home, server, "--config", config, "--store_dir", filepath.Join(s.home.Temp, m.name))
		s.run("doorkeeper", m, s.home, s.binary, "doorkeeper", "--server-config", config)
		for j, service := range stack.Services() {
			if i != j%len(s.machines) {
				s.run(service, m, s.home, s.binary, "serve", service)
			}
		}
	}
	for _, m := range s.machines[:2] {
		s.run("agent", m, s.home, s.binary, "agent", "--name", m.name, "--fleet", s.fleet(m.name))
	}
	s.awaitReady()
}

func (s *testbed) awaitReady() {
	for _, d := range s.daemons {
		d.awaitReady()
	}
	berthtest.Await(s.t, "the nodes", func() bool { return strings.Count(s.home.OK("nodes"), "ready") == 4 })
}
