package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/support/loopback"
)

// startCluster runs three NATS servers, one process with the services, and an agent.
func (s *localStack) startCluster(ctx context.Context, without string, offer []string) error {
	ports, err := loopback.FreePorts(6)
	if err != nil {
		return err
	}
	var given []string
	for i := range 3 {
		given = append(given, fmt.Sprintf("nats-%d=127.0.0.1:%s:%s", i+1, ports[2*i], ports[2*i+1]))
	}
	servers, err := natsserver.PlanCluster(given, s.folder)
	if err != nil {
		return err
	}
	const agent = "fleet"
	err = stack.Init(stack.InitOptions{
		Home:       s.home,
		FirstUser:  "bench",
		NATSURL:    natsserver.URLs(servers),
		Cluster:    servers,
		AgentHomes: map[string]string{agent: s.home},
	})
	if err != nil {
		return err
	}
	for _, server := range servers {
		store := filepath.Join(s.folder, server.Name)
		if err := s.launch(s.command("nats-server", "--config", server.ConfigFile, "--store_dir", store)); err != nil {
			return fmt.Errorf("a cluster needs nats-server 2.12 or newer: %w", err)
		}
	}
	services := slices.DeleteFunc(stack.Services(), func(name string) bool { return name == without })
	if err := s.berth(ctx, slices.Concat([]string{"serve", "--profile", s.Profile}, services)...); err != nil {
		return err
	}
	return s.berth(ctx, slices.Concat([]string{"agent", "--name", agent}, offer)...)
}
