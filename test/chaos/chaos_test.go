//go:build e2e

package chaos

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
)

// The defaults are the short form.
var (
	leastJobs   = flag.Int("jobs", 150, "run at least so many jobs")
	leastFaults = flag.Int("faults", 12, "inject at least so many faults")
	perSecond   = flag.Int("rate", 15, "submit at most so many jobs a second")
	seed        = flag.Uint64("seed", 1, "of the jobs and the faults")
	longest     = flag.Duration("longest", 7*time.Second, "the longest that a fault lasts, apart from those that outlast a lease")
	logBytes    = flag.Int("log-bytes", 3000, "show so much of each process's log after a failure")
)

// fault is something that has been done to a daemon or a machine.
type fault struct {
	kind, target string
	heal         func()
}

func kill(d *daemon) fault {
	d.kill()
	return fault{"kill " + d.role, d.name, d.start}
}

func pause(d *daemon) fault {
	d.signal(syscall.SIGSTOP)
	return fault{"pause " + d.role, d.name, func() { d.signal(syscall.SIGCONT) }}
}

// partition drops all that a machine sends and is sent. Its link stays up, so nothing tells it so.
func (s *testbed) partition(m *machine) fault {
	berthtest.IP(s.t, "link set %s master %s-void", m.port, m.port)
	// A port that is closed would be refused.
	if _, err := net.DialTimeout("tcp", m.address+":1", 100*time.Millisecond); errors.Is(err, syscall.ECONNREFUSED) {
		s.t.Fatalf("%s answers through its partition", m.name)
	}
	return fault{"partition", m.name, func() { berthtest.IP(s.t, "link set %s master %s", m.port, s.bridge) }}
}

// injectFaults has two faults going on at most, some for longer than a lease or an election.
// Two may well take a cluster's majority, which must stop it but harm nothing.
func (l *load) injectFaults(random *rand.Rand) (counts map[string]int) {
	type openFault struct {
		fault
		until time.Time
	}
	var open []openFault
	counts = map[string]int{}
	for injected := 0; !l.t.Failed() && (injected < *leastFaults || l.acknowledged() < *leastJobs); {
		d := l.daemons[random.IntN(len(l.daemons))]
		if servers := l.withRole("nats"); len(servers) > 0 && random.IntN(8) == 0 {
			d = servers[random.IntN(len(servers))]
		}
		kind, length := random.IntN(10), time.Duration(random.Float64()*random.Float64()*float64(*longest))
		if slices.ContainsFunc(open, func(other openFault) bool { return other.target == d.name || other.target == d.machine.name }) {
			continue
		}
		var f fault
		switch {
		case kind < 6:
			f = kill(d)
		case kind < 9:
			f, length = pause(d), length+time.Duration(random.IntN(2))*4*time.Second
		default:
			f, length = l.partition(d.machine), length+time.Duration(random.IntN(2))*4*time.Second
		}
		l.t.Logf("%s %s: %s for %s", time.Now().Format(time.TimeOnly), f.target, f.kind, length.Round(time.Millisecond))
		open, injected = append(open, openFault{f, time.Now().Add(length)}), injected+1
		counts[f.kind]++
		slices.SortFunc(open, func(a, b openFault) int { return a.until.Compare(b.until) })
		// Half the time the stack must show that it works before the next fault comes.
		for whole := random.IntN(2) == 0; len(open) > 1 || (whole && len(open) > 0); open = open[1:] {
			time.Sleep(time.Until(open[0].until))
			open[0].heal()
			if whole && len(open) == 1 {
				l.awaitPlacement(time.Now())
			}
		}
	}
	for _, left := range open {
		left.heal()
	}
	return counts
}

func (s *testbed) withRole(role string) []*daemon {
	return slices.DeleteFunc(slices.Clone(s.daemons), func(d *daemon) bool { return d.role != role })
}

func TestNothingIsLostAndNothingRunsTwice(t *testing.T) {
	for name, layOut := range map[string]func(*testbed){"R1": (*testbed).single, "R3": (*testbed).cluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTestbed(t)
			layOut(s)
			l := s.startLoad(*seed, *perSecond)
			counts := l.injectFaults(rand.New(rand.NewPCG(*seed, 2)))
			facts := l.drain()
			if t.Failed() {
				return
			}
			faults := l.check(facts)
			for _, fault := range faults[:min(len(faults), 20)] {
				t.Error(fault)
			}
			total, kinds := 0, ""
			for _, kind := range slices.SortedFunc(maps.Keys(counts), cmp.Compare) {
				total, kinds = total+counts[kind], kinds+fmt.Sprintf(", %s %d", kind, counts[kind])
			}
			t.Logf("%d jobs, %d facts, %d sessions, %d notices, %d findings; %d faults%s",
				len(l.submitted), len(facts), l.visits, l.awaitNotices(), len(faults), total, kinds)
		})
	}
}
