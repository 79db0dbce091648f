package simulation_test

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// instance is a process that runs one service, as internal/service and internal/eventlog do, with a fold and a clock of its own.
type instance struct {
	*world
	service string
	begin   func(*term) (step func())

	life        int // what was under way in an earlier one is void
	st          *state.State
	snapshot    []byte
	skew        time.Duration
	pausedUntil time.Duration
	following   bool
	term        *term
}

// term is one spell as the active instance.
type term struct {
	*instance
	name            string
	fence, takeover uint64
	written         int
	writing         bool
	feed            []events.Event
	step            func()
	due             bool
	wake            time.Time
	// receive takes the messages that the service subscribes to.
	receive func(message any)
}

func (i *instance) clock() time.Time { return i.now().Add(i.skew) }
func (i *instance) paused() bool     { return i.pausedUntil > i.elapsed }

func (i *instance) later(delay time.Duration, do func()) {
	life := i.life
	i.after(delay, func() {
		if i.life == life {
			i.run(do)
		}
	})
}

// run puts off what a paused process would do. On waking, its goroutines go on in any order.
func (i *instance) run(do func()) {
	if i.paused() {
		i.later(i.pausedUntil-i.elapsed+i.latency(), do)
	} else {
		do()
	}
}

func (i *instance) pause(length time.Duration) {
	i.tracef("an instance of %s is paused for %s", i.service, length)
	i.pausedUntil = max(i.pausedUntil, i.elapsed+length)
}

func (i *instance) crash() {
	i.tracef("an instance of %s crashes", i.service)
	if i.term != nil && i.chance(0.2) {
		i.snapshot = i.snapshotOf(i.st)
	}
	i.life++
	i.st, i.term, i.following, i.pausedUntil = nil, nil, false, 0
	i.later(i.between(0, 10*time.Second), i.start)
}

func (i *instance) start() {
	if i.outage {
		i.later(10*time.Second, i.start)
		return
	}
	i.skew = i.between(-i.mix.skew, i.mix.skew)
	i.standBy()
}

func (i *instance) standBy() {
	for _, other := range i.instances {
		if other.service == i.service && other.term != nil && !other.paused() && !i.strikes(suspicion) {
			i.later(i.between(time.Second, 3*time.Second), i.standBy)
			return
		}
	}
	i.load()
	i.foldTo(i.log.head())
	i.counts["terms"]++
	t := &term{instance: i, name: fmt.Sprint(i.service, ".", i.counts["terms"]), fence: i.st.Writer(i.service).Fence}
	i.term = t
	started := &events.ServiceStarted{Service: i.service, Instance: t.name, Format: state.Format}
	t.commit([]events.Event{{Team: events.FleetTeam, Subject: i.service, Data: started}}, func() {
		t.takeover, t.feed = t.fence, nil
		t.step, t.due = i.begin(t), true
		i.follow()
	})
}

// load is put off until an instance takes over, since nothing else reads a standby's fold.
func (i *instance) load() {
	if i.st != nil {
		return
	}
	i.st = state.New()
	if i.snapshot != nil {
		var err error
		i.st, err = state.Load(bytes.NewReader(i.snapshot))
		i.must(err)
		i.counts["snapshots loaded"]++
	}
}

// follow brings the fold nearer to the log, after a while, and may stop within a batch.
func (i *instance) follow() {
	if i.term == nil || i.following || i.st.Sequence == i.log.head() {
		return
	}
	lag, through := i.latency(), i.log.head()
	if i.strikes(slowFold) {
		lag, through = i.between(0, 3*time.Second), through-i.Uint64N(through-i.st.Sequence)
	}
	i.following = true
	i.later(lag, func() {
		i.following = false
		i.foldTo(through)
		i.follow()
		if i.term != nil {
			i.term.nudge()
		}
	})
}

func (i *instance) foldTo(sequence uint64) {
	for i.st.Sequence < sequence {
		fact := i.log.facts[i.st.Sequence]
		i.apply(i.st, fact)
		if i.term != nil {
			i.term.feed, i.term.due = append(i.term.feed, fact), true
		}
	}
}

func (t *term) lasts() bool { return t.term == t }

func (t *term) end() {
	t.term = nil
	t.later(t.between(50*time.Millisecond, 400*time.Millisecond), t.standBy)
}

func (t *term) takeFeed() (facts []events.Event) {
	facts, t.feed = t.feed, nil
	return facts
}

// nudge has the service look at its news, as soon as it is not writing.
func (t *term) nudge() {
	for t.due = true; t.due && t.lasts() && !t.writing; {
		if t.st.Writer(t.service).Instance != t.name {
			t.end()
			return
		}
		t.due = false
		t.step()
	}
}

// wakeAt takes a time on the instance's own clock.
func (t *term) wakeAt(wake time.Time) {
	if wake.IsZero() || wake.Equal(t.wake) {
		return
	}
	t.wake = wake
	t.later(max(0, wake.Sub(t.clock()))+time.Millisecond, func() {
		if t.wake.Equal(wake) {
			t.wake = time.Time{}
			t.nudge()
		}
	})
}

func (t *term) every(interval time.Duration, do func()) {
	var tick func()
	tick = func() {
		if t.lasts() {
			do()
			t.later(interval, tick)
		}
	}
	t.later(interval, tick)
}

// commit goes on once the facts are in the log and in the fold. A failed write ends the term.
func (t *term) commit(facts []events.Event, then func()) { t.commitBy(t.mix.longestWrite, facts, then) }

// commitBy takes as many writes as it needs, of at most so many facts each.
func (t *term) commitBy(most int, facts []events.Event, then func()) {
	if len(facts) == 0 {
		then()
		return
	}
	if raise := t.st.Raise(facts); raise != nil {
		t.commit(raise, func() { t.commitBy(most, facts, then) })
		return
	}
	for n := range facts {
		t.written++
		facts[n].ID, facts[n].Source, facts[n].Time = t.name+"-"+strconv.Itoa(t.written), state.Source(t.service), t.clock()
	}
	t.writing = true
	t.write(slices.Collect(slices.Chunk(facts, most)), then)
}

func (t *term) write(parts [][]events.Event, then func()) {
	t.log.write(t.service, t.fence, parts[0], func(sequence uint64) {
		if !t.lasts() {
			return
		}
		t.run(func() {
			t.foldTo(sequence)
			switch {
			case sequence == 0 || t.st.Writer(t.service).Instance != t.name:
				t.end()
			case len(parts) == 1:
				t.fence, t.writing = t.st.Writer(t.service).Fence, false
				then()
				t.nudge()
			case t.strikes(brokenWrite):
				t.crash()
			default:
				t.write(parts[1:], then)
			}
		})
	})
}

// tell sends a message to each instance that takes itself for the active one of a service.
func (w *world) tell(service string, message any) {
	w.send(func() {
		for _, i := range w.instances {
			if t := i.term; i.service == service && t != nil && t.receive != nil {
				i.run(func() {
					if t.lasts() {
						t.receive(message)
					}
				})
			}
		}
	})
}
