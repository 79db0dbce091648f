package simulation_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const (
	stormLength      = time.Minute
	recoveryLimit    = 30 * time.Minute
	unreachableAfter = 8 * time.Second
	lostAfter        = 15 * time.Second
)

const fleetFile = `nodes:
- {name: h, count: 3, gpus: {name: H100, count: 4, vram: 80GB}, cpu: 16, memory: 64GB}
- {name: a, count: 2, gpus: {name: A100, count: 2, vram: 80GB}, cpu: 16, memory: 64GB}`

var readFleet = sync.OnceValues(func() ([]events.Node, error) { return config.ReadFleet("fleet.yaml", []byte(fleetFile)) })

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), faulty: true, archiving: seed%4 == 0, counts: map[string]int{}, trace: trace}
	w.drawMix()
	w.log = &factLog{world: w, fences: map[string]uint64{}}
	w.checker = &checker{
		world: w, jobs: map[string]*history{}, processes: map[output.TaskID]*process{}, writtenOff: map[string]uint64{},
		removed: map[string]uint64{},
		keys:    map[string]*key{}, units: map[string]*unit{}, over: map[string]bool{}, ends: map[string]time.Time{},
	}
	w.users = &users{world: w, isRerun: map[string]bool{}}
	w.users.policy.Timeouts = events.Timeouts{Unreachable: events.Duration(unreachableAfter), Lost: events.Duration(lostAfter), Start: events.Duration(lostAfter)}
	if w.mix.expiry {
		w.users.policy.Retention.Jobs = 1 + w.IntN(5)
		w.users.policy.Retention.Age = events.Duration(pick(w, 5*time.Second, 30*time.Second, time.Hour, time.Hour))
	}
	return w
}

// run returns the first violation, or nil.
func (w *world) run() (found *violation) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *violation:
			found = cause
		default:
			found = &violation{unexpected, fmt.Sprintf("%v\n%s", cause, debug.Stack())}
		}
	}()
	w.populate()
	w.pass(stormLength)
	for w.outage {
		w.pass(time.Minute)
	}
	w.faulty = false
	w.tracef("the faults stop")
	st := state.New()
	w.recover(st)
	w.checkRest(st)
	w.checkFolds(st)
	w.audit()
	w.counts["virtual seconds"], w.counts["facts"] = int(w.elapsed.Seconds()), len(w.log.facts)
	return nil
}

func (w *world) populate() {
	nodes, err := readFleet()
	w.must(err)
	for _, node := range nodes[w.IntN(2) : 3+w.IntN(3)] {
		a := &agent{world: w, id: "agent-" + node.Name, skew: w.between(-w.mix.skew, w.mix.skew)}
		a.beat = &heartbeat{agent: a.id, revision: 1, node: node}
		w.agents = append(w.agents, a)
		a.later(w.between(0, time.Second), a.start)
	}
	for _, service := range services {
		for range 1 + w.IntN(2) {
			i := &instance{world: w, service: service.name, begin: service.begin}
			w.instances = append(w.instances, i)
			i.later(w.latency(), i.start)
		}
	}
	// Requests come in bursts, so that they race.
	for range 2 + w.IntN(5) {
		burst := w.between(3*time.Second, stormLength-20*time.Second)
		for range 1 + w.IntN(7) {
			w.after(burst+w.between(0, 3*time.Second), w.users.act)
		}
	}
	w.after(time.Second, w.wreak)
}

func (w *world) catchUp(st *state.State) {
	for _, fact := range w.log.facts[st.Sequence:] {
		w.apply(st, fact)
		if w.chance(*snapshots) {
			w.checkSnapshot(st)
		}
	}
}

// recover demands that everything ends, and that the log then stays as it is for longer than any timeout.
func (w *world) recover(st *state.State) {
	const stride = 10 * time.Second
	limit := w.elapsed + recoveryLimit
	for quiet := time.Duration(0); quiet <= lostAfter; {
		head := w.log.head()
		w.pass(stride)
		w.catchUp(st)
		w.users.mend(st)
		busy := w.unfinishedBusiness(st)
		quiet += stride
		if busy != "" || w.log.head() > head {
			quiet = 0
		}
		if late := w.elapsed > limit; late && busy != "" {
			w.fail(stuck, "%s", busy)
		} else if late {
			w.fail(spinning, "the log goes on growing")
		}
	}
}

func (w *world) unfinishedBusiness(st *state.State) string {
	for _, job := range st.AllJobs() {
		if !job.State.Final() {
			return fmt.Sprintf("%s is %s: %s %s", job.ID, job.State, job.Waiting.Code, job.Waiting.Message)
		}
	}
	for _, a := range w.agents {
		if site := st.Node(a.beat.node.Name); site == nil || !site.InService() || !a.connected() {
			return a.id + " is not back"
		} else if len(a.processes)+len(a.tasks) > 0 {
			return a.id + " still has tasks"
		}
	}
	switch {
	case w.users.unanswered > 0:
		return "a request has no answer"
	case len(st.Calendar())+len(st.Undecided()) > 0:
		return "a reservation is not over"
	}
	return ""
}

func (w *world) checkRest(st *state.State) {
	for _, site := range st.Sites() {
		if site.Use.Tasks > 0 || site.Use.Booking != (events.Booking{}) || slices.Max(site.Use.Milli) > 0 {
			w.fail(stuck, "%s is still booked: %+v", site.Name, site.Use)
		}
	}
}

func (w *world) apply(st *state.State, fact events.Event) {
	w.must(st.Apply(fact))
	if w.archiving {
		w.must(st.Archive(1))
	}
}

func (w *world) snapshotOf(st *state.State) []byte {
	var stored bytes.Buffer
	w.must(st.Snapshot().Write(&stored))
	return stored.Bytes()
}

func (w *world) checkSnapshot(st *state.State) {
	w.counts["snapshots compared field by field"]++
	loaded, err := statetest.Reload(st)
	w.must(err)
	if difference := statetest.Difference(st, loaded); difference != "" {
		w.fail(foldsDiffer, "a snapshot: %s", difference)
	}
	// A snapshot is written while the fold goes on.
	taken, before := loaded.Snapshot(), w.snapshotOf(loaded)
	for _, fact := range w.log.facts[st.Sequence:] {
		w.apply(loaded, fact)
	}
	var after bytes.Buffer
	w.must(taken.Write(&after))
	if !bytes.Equal(before, after.Bytes()) {
		w.fail(foldsDiffer, "later facts have changed the snapshot at %d", st.Sequence)
	}
}

// checkFolds compares with a plain replay one fold that a service has decided on, and if it can, one that came through a snapshot.
func (w *world) checkFolds(replayed *state.State) {
	active := slices.DeleteFunc(slices.Clone(w.instances), func(i *instance) bool { return i.term == nil })
	if len(active) != len(services) {
		w.fail(stuck, "%d instances are active", len(active))
	}
	chosen := pick(w, active...)
	if at := slices.IndexFunc(active, func(i *instance) bool { return i.snapshot != nil }); at >= 0 {
		chosen = active[at]
	}
	// Difference also sees what a snapshot leaves out, but is too slow for every seed.
	if !bytes.Equal(w.snapshotOf(replayed), w.snapshotOf(chosen.st)) || w.chance(0.02) {
		w.counts["folds compared field by field"]++
		if difference := statetest.Difference(replayed, chosen.st); difference != "" {
			w.fail(foldsDiffer, "that of %s: %s", chosen.service, difference)
		}
	}
}

func (w *world) audit() {
	if findings := audit.Deposed(w.log.facts); len(findings) > 0 {
		w.fail(deposedWrote, "%s", findings[0])
	}
	report := audit.Check(w.log.facts)
	if len(report.Faults) > 0 {
		w.fail(auditFailed, "%s", report.Faults[0])
	}
	w.counts["placements overtaken"] += len(report.Voided)
}
