// Package simulation_test drives the real fold and cores through seeded faults on a virtual clock.
// The log, the services' shells, the network, the agents and their processes are models.
//
// To replay a seed with all that happens in it:
//
//	go test -v ./test/simulation -run Seeds -args -first 123 -seeds 1 -trace
package simulation_test

import (
	"bytes"
	"flag"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/berth/berth/pkg/events"
)

const (
	usualSeeds = 40
	// spareSeeds may be added until everything has happened once, since any change to a core deals each seed anew.
	spareSeeds = 300
)

var (
	first     = flag.Uint64("first", 0, "the first seed")
	seeds     = flag.Uint64("seeds", usualSeeds, "how many seeds to run")
	snapshots = flag.Float64("snapshots", 0.005, "the share of facts after which a snapshot is compared")
	trace     = flag.Bool("trace", false, "print every fact, fault and process")
)

func TestSeedsKeepTheInvariantsAndRecover(t *testing.T) {
	var output io.Writer
	if *trace {
		output = t.Output()
	}
	totals := map[string]int{}
	missing := func() []string {
		if *seeds < usualSeeds {
			return nil
		}
		return slices.DeleteFunc(mustHappen(), func(name string) bool { return totals[name] > 0 })
	}
	for n := uint64(0); n < *seeds || (n < *seeds+spareSeeds && len(missing()) > 0); n++ {
		seed := *first + n
		totals["seeds"]++
		w := newWorld(seed, output)
		if found := w.run(); found != nil {
			t.Errorf("seed %d: %s: %s", seed, found.invariant, found.detail)
		}
		for name, count := range w.counts {
			totals[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%10d %s", totals[name], name)
	}
	if never := missing(); len(never) > 0 {
		t.Errorf("no seed had any of %q", never)
	}
}

// mustHappen keeps the simulation from passing because nothing happens in it.
func mustHappen() []string {
	wanted := []string{
		"late writes stored", "writes fenced off", "snapshots loaded", "keys reused",
		"stale orders ignored", "orders that amend a missed one",
		"waits for leftovers", "GPUs that vanished", "snapshots compared field by field", "placements overtaken", events.TypeJobHeld, events.TypeJobUpdated, events.TypeHistoryExpired,
		events.TypeNodeRemoved, events.TypeNodeDrained, events.TypeGPUQuarantined, events.TypeTeamChanged,
		events.TypeReservationExtended, events.TypeReservationReassigned, events.TypeReservationDegraded, events.TypeReservationReleased,
	}
	wanted = append(wanted,
		"repeats answered from a summary", "signals delivered", "tasks killed by force",
		"tasks frozen", "tasks thawed", "attempts beside a frozen one", "leases extended for lack of a probe",
		events.TypeMaintenanceEnded, events.TypeFormatRaised, events.TypeArrayChanged, events.TypeArrayPublished,
		events.TypeJobPaused, events.TypeJobResumed)
	for _, answer := range []string{
		events.TypeJobAccepted, events.TypeArrayAccepted, events.TypeJobRerun, events.TypeJobSignal, events.TypeJobRequeue,
	} {
		wanted = append(wanted, "repeats recognised: "+answer)
	}
	for _, f := range faults {
		wanted = append(wanted, f.name)
	}
	for _, code := range []events.Code{
		events.CodeCompleted, events.CodeTaskFailed, events.CodeStageFailed, events.CodeTimeLimit, events.CodeCancelled, events.CodePreempted,
		events.CodeReservationEnded, events.CodeLaunchFailed, events.CodeStartTimeout, events.CodeTaskLost, events.CodeNodeLost, events.CodeGPUFault,
		events.CodeRequeued,
	} {
		wanted = append(wanted, "attempts ended as "+string(code))
	}
	return wanted
}

func TestOneSeedGivesTheSameRunTwice(t *testing.T) {
	for seed := *first; seed < *first+max(1, min(*seeds/20, 100)); seed++ {
		var once, again bytes.Buffer
		newWorld(seed, &once).run()
		newWorld(seed, &again).run()
		if once.Len() == 0 || !bytes.Equal(once.Bytes(), again.Bytes()) {
			t.Errorf("seed %d gave traces of %d and %d bytes that differ", seed, once.Len(), again.Len())
		}
	}
}

func TestWithoutTheFenceItFails(t *testing.T) {
	for seed := range uint64(spareSeeds) {
		w := newWorld(seed, nil)
		w.log.unfenced = true
		if found := w.run(); found != nil && found.invariant == deposedWrote {
			t.Logf("seed %d: %s: %s", seed, found.invariant, found.detail)
			return
		}
	}
	t.Error("no seed had a fact of a deposed instance")
}

// In these seeds, a reservation is repaired when the whole fleet has been removed.
func TestARepairOutlastsTheRemovalOfItsNodes(t *testing.T) {
	for _, seed := range []uint64{859, 7901} {
		if found := newWorld(seed, nil).run(); found != nil {
			t.Errorf("seed %d: %s: %s", seed, found.invariant, found.detail)
		}
	}
}
