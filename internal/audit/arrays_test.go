package audit_test

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// accept writes the acceptance of some members of an array. With another ID than the array's, it is a rerun.
func (w world) accept(id, array, specYAML string) {
	members := &events.ArrayAccepted{Tag: array}
	members.JobAccepted = events.JobAccepted{ID: id, Array: array, User: w.User, Spec: *w.Spec(specYAML)}
	members.Indices, members.Limit, _ = members.Spec.Members()
	w.Apply("intake", events.Event{Team: w.Team, Subject: array, Data: members})
}

func (w world) change(id string, first, last int, data any) {
	changed := events.NewArrayChanged(id, events.IndicesFrom(first, last), data)
	w.Apply("intake", events.Event{Team: w.Team, Subject: id, Data: changed})
}

func (w world) rerun(old string) {
	accepted := &events.JobAccepted{ID: "rerun" + w.Log[len(w.Log)-1].ID, Replaces: old, Spec: *w.Spec("")}
	w.Apply("intake", events.Event{Team: w.Team, Subject: accepted.ID, Data: accepted})
}

func (w world) run(id string) *state.Job {
	w.place(w.State.Job(id), worker(0, "node-1"))
	return w.State.Job(id)
}

func endedAs(state events.State) *events.JobFinished {
	return &events.JobFinished{Outcome: events.Outcome{State: state}}
}

// withGrid has an array whose members 0 to 3 have succeeded, failed, been cancelled, and not ended.
func withGrid(t *testing.T) world {
	w := world{statetest.New(t, fleet)}
	w.accept("grid", "grid", "array: 0-3")
	w.Succeed(w.run("grid-0"))
	w.change("grid", 1, 1, endedAs(events.Failed))
	w.change("grid", 2, 2, endedAs(events.Cancelled))
	return w
}

func TestEveryFormOfTheStreamGivesTheSameReport(t *testing.T) {
	w := world{statetest.New(t, fleet)}
	w.accept("grid", "grid", "array: 0-4:2%1\npaused: true")
	w.run("grid-0")
	w.change("grid", 0, 0, &events.JobResumed{})
	w.Succeed(w.run("grid-0"))
	w.change("grid", 2, 2, endedAs(events.Cancelled))
	var tail, derived []events.Event
	for _, fact := range w.Log {
		tail = append(tail, fact)
		for index := range fact.Members().All() {
			tail, derived = append(tail, fact.ForMember(index)), append(derived, fact.ForMember(index))
		}
	}
	for form, facts := range map[string][]events.Event{"log": w.Log, "tail": tail, "late": slices.Concat(w.Log, derived)} {
		t.Run(form, func(t *testing.T) {
			report := audit.Check(facts)
			expectOne(t, report.Voided, audit.Void, "paused")
			expectOne(t, report.Faults, audit.Unfinished, "never finished")
			if report.Jobs != 3 || report.Placements != 1 || report.Faults[0].Job != "grid-4" {
				t.Errorf("the report is %+v", report)
			}
		})
	}
}

func TestMembersFactsThatComeLateAreNotADeposedInstances(t *testing.T) {
	accepted := events.Event{ID: "old-2", Data: &events.ArrayAccepted{Indices: events.IndicesFrom(0, 0)}}
	facts := []events.Event{
		{ID: "old-1", Data: &events.ServiceStarted{Instance: "old"}}, accepted,
		{ID: "new-1", Data: &events.ServiceStarted{Instance: "new"}}, accepted.ForMember(0),
		{ID: "old-3", Data: &events.JobPaused{}},
	}
	expectOne(t, audit.Deposed(facts), audit.Unfenced, "old-3")
}

func TestPlantedFaultsOfArraysAndRerunsAreFound(t *testing.T) {
	for _, test := range []struct {
		kind    audit.Kind
		mention string
		plant   func(world)
	}{
		{audit.OutOfTurn, "accepted twice", func(w world) { w.accept("grid", "grid", "array: 3") }},
		{audit.OutOfTurn, "never accepted", func(w world) { w.change("grid", 4, 4, endedAs(events.Failed)) }},
		{audit.Refinished, "2 times", func(w world) { w.change("grid", 2, 3, endedAs(events.Cancelled)) }},
		{audit.OutOfTurn, "held its devices", func(w world) {
			w.run("grid-3")
			w.change("grid", 3, 3, endedAs(events.Cancelled))
		}},
		{audit.PastLimit, "2 of its array", func(w world) {
			w.accept("few", "few", "array: 0-2%1")
			w.Succeed(w.run("few-0"))
			w.run("few-1")
			w.accept("again", "few", "array: 0%1")
			w.run("again-0")
		}},
		{audit.PastLimit, "the limit is 1", func(w world) {
			w.twice("array: {name: few, index: 0, limit: 1}", worker(0, "node-1"))
		}},
		{audit.OutOfTurn, "grid-3, which had not ended", func(w world) { w.accept("again", "grid", "array: 0-3") }},
		{audit.OutOfTurn, "rerun of a job that was never", func(w world) { w.accept("again", "grid", "array: 4") }},
		{audit.OutOfTurn, "job-0001, which had not ended", func(w world) { w.rerun(w.Submit("").ID) }},
		{audit.OutOfTurn, "could be met", func(w world) {
			doomed := endedAs(events.Failed)
			doomed.Reason.Code = events.CodeDependencyFailed
			for _, specYAML := range []string{"after: [grid]", "after_failure: [grid-0]", "after: ['grid[0,3]']"} {
				w.Apply("intake", w.Submit(specYAML).Fact(doomed))
			}
		}},
		{audit.OutOfTurn, "second rerun", func(w world) {
			w.Succeed(w.run(w.Submit("").ID))
			w.rerun("job-0001")
			w.rerun("job-0001")
		}},
	} {
		t.Run(test.mention, func(t *testing.T) {
			w := withGrid(t)
			test.plant(w)
			expectOne(t, apartFromUnfinished(audit.Check(w.Log)), test.kind, test.mention)
		})
	}
}

func TestPlacementIsHeldAgainstTheSpecsConditions(t *testing.T) {
	for specYAML, want := range map[string]audit.Kind{
		"after: [grid-0, 'grid[0]']":              "",
		"after: [grid-1]":                         audit.TooEarly,
		"after: ['grid[0,2]']":                    audit.TooEarly,
		"after: [grid]":                           audit.TooEarly,
		"after: [absent]":                         audit.TooEarly,
		"after_any: ['grid[0-2]']":                "",
		"after_any: [grid]":                       audit.TooEarly,
		"after_failure: [grid-0, grid]":           "",
		"after_failure: [grid-0, 'grid[2-3]']":    audit.TooEarly,
		"not_before: 2030-01-01T12:00:00Z":        "",
		"not_before: 2030-01-01T12:00:01Z":        audit.TooEarly,
		"node_names: [node-1, node-2]":            "",
		"node_names: [node-2]":                    audit.WrongNode,
		"exclude_nodes: [node-2]":                 "",
		"exclude_nodes: [node-1]":                 audit.WrongNode,
		"after_each: [grid]\narray: {name: next}": "",

		"after_each: [grid]\narray: {name: next, index: 3}": audit.TooEarly,
	} {
		t.Run(specYAML, func(t *testing.T) {
			w := withGrid(t)
			w.run(w.Submit(specYAML).ID)
			if faults := apartFromUnfinished(audit.Check(w.Log)); want != "" {
				expectOne(t, faults, want, "")
			} else if len(faults) > 0 {
				t.Errorf("found %q", faults)
			}
		})
	}
}

func TestRerunMendsAnArrayOnlyForLaterJobs(t *testing.T) {
	w := withGrid(t)
	before := w.Submit("after: ['grid[1]']")
	w.accept("again", "grid", "array: 1")
	later := w.Submit("after: ['grid[1]']")
	w.Succeed(w.run("again-1"))
	w.run(later.ID)
	w.run(before.ID)
	expectOne(t, apartFromUnfinished(audit.Check(w.Log)), audit.TooEarly, "grid-1 did not meet")
}

func TestSeparateJobsCountAsAnArrayUntilThatMayHaveExpired(t *testing.T) {
	for expires, want := range map[bool]int{false: 1, true: 0} {
		w := world{statetest.New(t, fleet)}
		failed := w.Submit("array: {name: old, index: 0}")
		w.Apply("intake", failed.Fact(endedAs(events.Failed)))
		if expires {
			w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.HistoryExpired{Through: w.State.Sequence}})
		}
		w.Succeed(w.run(w.Submit("array: {name: old, index: 1}").ID))
		w.run(w.Submit("after: [" + failed.ArrayKey().ID() + "]").ID)
		if faults := apartFromUnfinished(audit.Check(w.Log)); len(faults) != want {
			t.Errorf("with an expiry %t, found %q", expires, faults)
		}
	}
}

func TestARerunKeepsADependencyThatWasMetAndHasExpired(t *testing.T) {
	for _, test := range []struct{ ran, expires, isFault bool }{{true, true, false}, {true, false, true}, {false, true, true}} {
		w := world{statetest.New(t, fleet)}
		w.accept("first", "first", "array: 0")
		w.Succeed(w.run("first-0"))
		w.accept("next", "next", "array: 0\nafter_each: [first]")
		if test.ran {
			w.Succeed(w.run("next-0"))
		} else {
			w.change("next", 0, 0, endedAs(events.Cancelled))
		}
		w.accept("dropped", "first", "array: 0")
		w.change("dropped", 0, 0, endedAs(events.Cancelled))
		if test.expires {
			w.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.HistoryExpired{}})
		}
		w.accept("again", "next", "array: 0\nafter_each: [first]")
		w.run("again-0")
		if faults := apartFromUnfinished(audit.Check(w.Log)); (len(faults) > 0) != test.isFault {
			t.Errorf("with %+v, found %q", test, faults)
		}
	}
}
