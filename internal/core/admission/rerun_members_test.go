package admission_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// failedArray returns the ID of an array without a name, whose members 0-2 have failed.
func (d desk) failedArray() string {
	array := d.decide(userA, nil, submission("array", `{"command": "false", "array": "0-2"}`)).Fact
	array.Data = events.NewArrayChanged(array.Subject, events.IndicesFrom(0, 2), &events.JobFinished{Outcome: events.Outcome{State: events.Failed}})
	d.Apply("intake", array)
	return array.Subject
}

func (d desk) rerunWith(reference, changes string) admission.Verdict {
	request := structured(events.TypeJobRerun, "rerun", fmt.Sprintf(`{"id": %q, "changes": %s}`, reference, changes))
	return admission.Decide(d.State, admission.Read(userA, nil, []byte(request)), d.Now)
}

func TestAnArrayKeepsItsNameWhenMembersAreRerunWithAnotherProgram(t *testing.T) {
	d := newDesk(t)
	id := d.failedArray()
	d.Apply("intake", d.rerunWith(id+"[1]", `{"command": "true"}`).Facts...)
	target, refusal := d.State.Find(state.Lookup{Caller: userA}, "false")
	if refusal != nil || target.Reference() != id || target.Array == nil || target.Array.Unfinished != 1 {
		t.Errorf("the name means %+v (%v), want the whole array with its rerun", target, refusal)
	}
}

func TestNoNameMeansARerunOfMembersAsIfItWereOneJob(t *testing.T) {
	d := newDesk(t)
	id := d.failedArray()
	facts := d.rerunWith(id, `{}`).Facts
	admission.Acceptance(facts[0]).Name = "other"
	d.Apply("intake", facts...)
	for _, name := range []string{"false", "other"} {
		if target, _ := d.State.Find(state.Lookup{Caller: userA}, name); target.Array != d.State.Array(id) {
			t.Errorf("%s means %+v, want the array", name, target)
		}
	}
}

func TestARerunCannotWaitForItself(t *testing.T) {
	for _, changes := range []string{`{"after": ["false"]}`, `{"after_any": ["false[0-1]"]}`, `{"after_each": ["false"]}`, `{"after_failure": ["false[1]"]}`} {
		d := newDesk(t)
		d.expectRefusal(d.rerunWith(d.failedArray()+"[1-2]", changes), events.CodeInvalidSpec, "wait for itself")
	}
	d := newDesk(t)
	if verdict := d.rerunWith(d.failedArray()+"[1-2]", `{"after_any": ["false[0]"]}`); len(verdict.Facts) != 1 {
		t.Errorf("a rerun after another member got %s", d.text(verdict.Fact))
	}
}

func TestARerunCannotWaitForAJobThatWaitsForIt(t *testing.T) {
	d := newDesk(t)
	array := d.decide(userA, nil, submission("array", `{"name": "first", "command": "false", "array": "0-2"}`)).Fact
	array.Data = events.NewArrayChanged(array.Subject, events.IndicesFrom(0, 0), &events.JobFinished{Outcome: events.Outcome{State: events.Failed}})
	d.Apply("intake", array)
	d.decide(userA, nil, submission("second", `{"name": "second", "command": "true", "after_any": ["first"]}`))
	d.decide(userA, nil, submission("third", `{"name": "third", "command": "true", "after": ["second"]}`))
	d.expectRefusal(d.rerunWith("first[0]", `{"after": ["third"]}`), events.CodeInvalidSpec, "wait for itself")
}
