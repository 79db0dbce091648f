package simulation_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/pkg/events"
)

// Each begins a term as the package of its name in services does, and returns what it does with news.
var services = []struct {
	name  string
	begin func(*term) func()
}{{"intake", beginIntake}, {"probe", beginProbe}, {"matcher", beginMatcher}, {"reservations", beginReservations}, {"launcher", beginLauncher}}

func beginMatcher(t *term) func() {
	var desk booking.Granter
	var matcher scheduler.Scheduler
	return func() {
		t.takeFeed()
		facts, wake := desk.Round(t.st, t.clock()), t.clock()
		if len(facts) == 0 {
			facts, wake = matcher.Round(t.st, t.clock())
		}
		unpublished := t.st.Unpublished()
		for _, array := range slices.Sorted(maps.Keys(unpublished)) {
			oldest := unpublished[array][0]
			published := &events.ArrayPublished{Fact: oldest.ID}
			facts = append(facts, events.Event{Team: oldest.Team, Subject: array, Data: published})
		}
		t.commit(facts, func() { t.wakeAt(wake) })
	}
}

func beginReservations(t *term) func() {
	var keeper booking.Monitor
	return func() {
		t.takeFeed()
		facts, wake := keeper.Step(t.st, t.clock())
		t.commit(facts, func() { t.wakeAt(wake) })
	}
}

func beginProbe(t *term) func() {
	var inbox []question
	var listened time.Duration
	heardAt, revisions, ticked := map[string]time.Duration{}, map[string]int{}, false
	activeAt := t.elapsed
	answer := func(beat question) {
		beat.answer(lease.Grant{Term: lease.TermOf(lostAfter), Age: t.elapsed - activeAt, Log: "log", Sequence: t.st.Sequence})
	}
	t.receive = func(message any) {
		inbox = append(inbox, message.(question))
		t.nudge()
	}
	t.every(time.Second, func() {
		if t.elapsed-activeAt >= unreachableAfter/5 && !t.writing {
			t.foldTo(t.log.head()) // the nudge then ends the term, if it is over
			activeAt = t.elapsed
		}
		ticked = true
		t.nudge()
	})
	return func() {
		t.takeFeed()
		for len(inbox) > 0 && !t.writing {
			beat := inbox[0]
			inbox, heardAt[beat.agent] = inbox[1:], listened+time.Second
			if revisions[beat.agent] == beat.revision {
				answer(beat)
			} else {
				facts, complaints := capacity.Report(t.st, beat.agent, []events.Node{beat.node})
				if len(complaints) > 0 {
					t.fail(unexpected, "the probe complains: %q", complaints)
				}
				t.commit(facts, func() {
					revisions[beat.agent] = beat.revision
					answer(beat)
				})
			}
		}
		if ticked && !t.writing {
			ticked, listened = false, listened+time.Second
			facts := capacity.Silence(t.st, func(agent string) time.Duration { return listened - heardAt[agent] })
			for _, fact := range facts {
				delete(revisions, t.st.Node(fact.Subject).Agent)
			}
			t.commit(facts, func() {})
		}
	}
}

func beginLauncher(t *term) func() {
	var updates []backend.Update
	var orders []wire.Order
	follower := attempts.NewTracker(events.HostsBackend, t.takeover)
	dispatcher := host.NewDispatcher("log", t.takeover,
		func(_ string, order wire.Order) { orders = append(orders, order) },
		func(update backend.Update) { updates = append(updates, update) })
	// The dispatcher goes through maps, whose order must not reach the random numbers.
	flush := func() {
		slices.SortStableFunc(orders, func(a, b wire.Order) int { return strings.Compare(a.Node, b.Node) })
		for _, order := range orders {
			slices.SortFunc(order.Tasks, func(a, b wire.TaskOrder) int {
				return cmp.Or(strings.Compare(a.ID.Job, b.ID.Job), a.ID.Attempt-b.ID.Attempt, a.ID.Task-b.ID.Task)
			})
			t.agentOf(order.Node).post(order)
		}
		orders = orders[:0]
	}
	t.receive = func(message any) {
		if sent := message.(*report); sent.life == sent.from.life {
			dispatcher.TakeReport(sent.from.id, sent.Report)
		}
		flush()
		if len(updates) > 0 {
			t.nudge()
		}
	}
	t.every(time.Second, func() {
		dispatcher.Tick()
		flush()
	})
	return func() {
		facts, changed := follower.Pass(t.st, t.takeFeed(), updates, t.clock())
		updates = nil
		t.commit(facts, func() {
			attempts := make([]backend.Attempt, len(changed))
			for i, followed := range changed {
				attempts[i] = followed.Attempt
			}
			dispatcher.Sync(t.st.Sequence, attempts)
			flush()
			t.wakeAt(follower.NextWake())
		})
	}
}
