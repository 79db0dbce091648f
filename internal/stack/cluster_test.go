package stack

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/support/loopback"
)

func TestTheWrittenSettingsFormACluster(t *testing.T) {
	ports, err := loopback.FreePorts(6)
	natstest.Must(t, err)
	var given []string
	for i, name := range []string{"a", "b", "c"} {
		given = append(given, fmt.Sprintf("%s=127.0.0.1:%s:%s", name, ports[2*i], ports[2*i+1]))
	}
	cluster, err := PlanCluster(given, t.TempDir())
	natstest.Must(t, err)
	for i := range cluster {
		cluster[i].StoreDir = t.TempDir()
	}
	natstest.Must(t, Init(InitOptions{Home: t.TempDir(), FirstUser: "user-a", NATSURL: ClusterURLs(cluster), Cluster: cluster}))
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

func TestASlipInAClusterIsNamed(t *testing.T) {
	for third, want := range map[string]string{
		"c=127.0.0.1:5": "is not NAME=HOST:PORT:ROUTE_PORT", "c": "is not NAME", "../c=127.0.0.1:5:6": "is not NAME",
		"c=127.0.0.1:5:x": "needs ports", "a=127.0.0.1:5:6": "has a twice", "c=127.0.0.1:5:2": "has 127.0.0.1:2 twice", "": "three times",
	} {
		_, err := PlanCluster(strings.Fields("a=127.0.0.1:1:2 b=127.0.0.1:3:4 "+third), "conf")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", third, err, want)
		}
	}
}
