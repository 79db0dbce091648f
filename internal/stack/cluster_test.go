package stack

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/support/loopback"
)

func TestTheWrittenSettingsFormACluster(t *testing.T) {
	ports, err := loopback.FreePorts(6)
	natstest.Must(t, err)
	var given []string
	for i, name := range []string{"a", "b", "c"} {
		given = append(given, fmt.Sprintf("%s=127.0.0.1:%s:%s", name, ports[2*i], ports[2*i+1]))
	}
	cluster, err := natsserver.PlanCluster(given, t.TempDir())
	natstest.Must(t, err)
	for i := range cluster {
		cluster[i].StoreDir = t.TempDir()
	}
	natstest.Must(t, Init(InitOptions{Home: t.TempDir(), FirstUser: "user-a", NATSURL: natsserver.URLs(cluster), Cluster: cluster}))
	var brokers []*server.Server
	for _, planned := range cluster {
		settings, err := server.ProcessConfigFile(planned.ConfigFile)
		natstest.Must(t, err)
		settings.NoSigs = true
		if !settings.SyncAlways || settings.Cluster.Password == "" {
			t.Errorf("%s does not sync every write, or takes any peer", planned.Name)
		}
		broker, err := server.NewServer(settings)
		natstest.Must(t, err)
		broker.Start()
		defer broker.WaitForShutdown()
		defer broker.Shutdown()
		brokers = append(brokers, broker)
	}
	natstest.Eventually(t, "a leader of three", func() bool {
		return len(brokers[0].JetStreamClusterPeers())+len(brokers[1].JetStreamClusterPeers())+len(brokers[2].JetStreamClusterPeers()) == 3
	})
}
