//go:build e2e

package chaos

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
)

// BenchmarkFailover measures from a fault to the placement of a job that was submitted after it.
// The fault lasts until then. A server's is always that of the log's leader, which is the worst case.
func BenchmarkFailover(b *testing.B) {
	s := newTestbed(b)
	s.cluster()
	l, leader := s.startLoad(*seed, 4), s.leaderFinder()
	round := 0
	// Only the active one of the two matters, and each fault makes the other that.
	inTurn := func(role string) *daemon { return s.withRole(role)[round%2] }
	for _, c := range []struct {
		name   string
		inject func() fault
	}{
		{"server killed", func() fault { return kill(leader()) }},
		{"server paused", func() fault { return pause(leader()) }},
		{"machine cut off", func() fault { return s.partition(leader().machine) }},
		{"matcher killed", func() fault { return kill(inTurn("matcher")) }},
		{"matcher paused", func() fault { return pause(inTurn("matcher")) }},
		{"intake killed", func() fault { return kill(inTurn("intake")) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			var outages []float64
			for ; b.Loop(); round++ {
				berthtest.Await(b, "the stack to settle", func() bool { return leader() != nil && len(l.room) < 5 })
				l.awaitPlacement(time.Now().Add(time.Second))
				f, began := c.inject(), time.Now()
				outages = append(outages, l.awaitPlacement(began).Sub(began).Seconds())
				f.heal()
			}
			slices.Sort(outages)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(outages[len(outages)/2], "s-median")
			b.ReportMetric(outages[len(outages)-1], "s-slowest")
		})
	}
}

// leaderFinder returns what finds the server that leads the log, once the others have caught up with it.
func (s *testbed) leaderFinder() func() *daemon {
	login := s.home.Config()
	login.NATSUser, login.NATSPassword = "berth.services", berthtest.Decode[auth.Keys](s.t, s.home.Read(filepath.Join(s.home.Path, "accounts.json"))).ServicePassword
	conn, err := login.Dial()
	natstest.Must(s.t, err)
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	natstest.Must(s.t, err)
	return func() (leader *daemon) {
		berthtest.Await(s.t, "a whole cluster", func() bool {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			stream, err := js.Stream(ctx, streams.Log)
			if err != nil {
				return false
			}
			cluster := stream.CachedInfo().Cluster
			for _, server := range s.withRole("nats") {
				if server.machine.name == cluster.Leader {
					leader = server
				}
			}
			return leader != nil && !slices.ContainsFunc(cluster.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current })
		})
		return leader
	}
}
