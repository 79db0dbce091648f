package admission_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

var operator = state.Caller{Team: "ops", User: "user-c", Admin: true}

func (d desk) ask(caller state.Caller, eventType, data string) admission.Verdict {
	d.t.Helper()
	return d.decide(caller, nil, structured(eventType, fmt.Sprint("request-", len(d.Log)), data))
}

func (d desk) grant(caller state.Caller, eventType, data string) events.Event {
	d.t.Helper()
	fact := d.ask(caller, eventType, data).Fact
	if fact.Refusal() != nil {
		d.t.Fatalf("got %s, want no refusal", d.text(fact))
	}
	return fact
}

func (d desk) run(id string) {
	job := d.State.Job(id)
	d.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Backend: events.HostsBackend, Tasks: []events.Task{{Node: "node-1"}}}))
	d.Start(job)
}

func TestATeamFillsInAndBoundsItsJobs(t *testing.T) {
	d := newDesk(t)
	d.grant(operator, events.TypeTeamSet, `{"name": "team-a", "max_priority": 30, "max_time": "2h"}`)
	if job := d.accept(userA, submission("1", plainSpec)).Spec; *job.Priority != 30 || job.Time.String() != "2h" {
		t.Errorf("got priority %d and time %s, want the team's most", *job.Priority, job.Time)
	}
	d.grant(operator, events.TypeTeamSet, `{"name": "team-a", "default_time": "1h"}`)
	if job := d.accept(userA, submission("2", plainSpec)).Spec; job.Time.String() != "1h" {
		t.Errorf("got time %s, want the team's default", job.Time)
	}
	if repeat := d.decide(userA, nil, submission("1", plainSpec)); !repeat.Repeat {
		t.Errorf("a key's repeat after a change to the team got %s", d.text(repeat.Fact))
	}
	d.expectRefusal(d.ask(userA, events.TypeJobSubmit, `{"command": "true", "priority": 31}`), events.CodeTeamLimit, "at most 30")
	d.expectRefusal(d.ask(userA, events.TypeJobSubmit, `{"command": "true", "time": "3h"}`), events.CodeTeamLimit, "at most 2h")
	d.grant(userB, events.TypeJobSubmit, `{"command": "true", "priority": 50, "time": "3h"}`)
}

func TestAfterIsResolvedAtSubmit(t *testing.T) {
	d := newDesk(t)
	var shards []string
	for i := range 2 {
		shards = append(shards, d.grant(userA, events.TypeJobSubmit, fmt.Sprintf(`{"name": "shard", "command": "true", "array": {"name": "sweep", "index": %d}}`, i)).Subject)
	}
	array := d.State.Entry(shards[0]).InArray().ID
	for after, want := range map[string][]string{
		`"shard"`:                      {array},
		`"` + shards[1] + `"`:          shards[1:],
		`"` + shards[0] + `", "shard"`: {shards[0], array},
	} {
		if got := d.accept(userA, submission(after, `{"command": "true", "after": [`+after+`]}`)).Spec.After; !slices.Equal(got, want) {
			t.Errorf("after %s stands for %v, want %v", after, got, want)
		}
	}
	d.expectRefusal(d.ask(userB, events.TypeJobSubmit, `{"command": "true", "after": ["`+shards[0]+`"]}`), events.CodeUnknownJob, "after[0]")
}

func TestAnUpdateKeepsWhatItDoesNotGive(t *testing.T) {
	d := newDesk(t)
	id := d.accept(userA, submission("1", `{"command": "true", "time": "1h", "priority": 20}`)).ID
	update := func(keys string) string { return `{"id": "` + id + `"` + keys + `}` }
	d.run(id)
	d.Advance(30 * time.Minute)
	d.expectRefusal(d.ask(userA, events.TypeJobUpdate, update("")), events.CodeInvalid, "nothing to change")
	d.expectRefusal(d.ask(userA, events.TypeJobUpdate, update(`, "time": "30m"`)), events.CodeInvalid, "has run for 30m")
	d.expectRefusal(d.ask(userB, events.TypeJobUpdate, update(`, "time": "2h"`)), events.CodeNotFound, id)
	d.grant(userA, events.TypeJobUpdate, update(`, "time": "31m"`))
	fact := d.grant(operator, events.TypeJobUpdate, update(`, "priority": 0`))
	if job := d.State.Job(id); job.Priority() != 0 || job.Spec.Time.String() != "31m" || fact.Team != userA.Team {
		t.Errorf("got priority %d and time %s from %s", job.Priority(), job.Spec.Time, d.text(fact))
	}
	d.Succeed(d.State.Job(id))
	d.expectRefusal(d.ask(userA, events.TypeJobUpdate, update(`, "priority": 1`)), events.CodeAlreadyEnded, "succeeded")
}

func TestNodesAreChangedByAdminsAndNotFromUnderTasks(t *testing.T) {
	d := newDesk(t)
	d.run(d.accept(userA, submission("1", plainSpec)).ID)
	d.expectRefusal(d.ask(userA, events.TypeNodeDrain, `{"name": "node-1"}`), events.CodeForbidden, "admin")
	d.expectRefusal(d.ask(operator, events.TypeNodeDrain, `{"name": "node-9"}`), events.CodeNotFound, "node-9")
	d.expectRefusal(d.ask(operator, events.TypeNodeDrain, `{"name": "node-1", "reason": "a\nb"}`), events.CodeInvalid, "one line")
	d.expectRefusal(d.ask(operator, events.TypeNodeRemove, `{"name": "node-1"}`), events.CodeInUse, "force")
	if fact := d.grant(operator, events.TypeNodeRemove, `{"name": "node-1", "force": true}`); fact.Team != events.FleetTeam || len(d.State.Sites()) != 1 {
		t.Errorf("got %s and %d nodes", d.text(fact), len(d.State.Sites()))
	}
	d.expectRefusal(d.ask(operator, events.TypeNodeDrain, `{"name": "node-1"}`), events.CodeNotFound, "has been removed")
	d.grant(operator, events.TypeNodeResume, `{"name": "node-1"}`)
	if len(d.State.Sites()) != 2 {
		t.Error("the node is not back")
	}
}
