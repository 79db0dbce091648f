package admission_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

func TestARerunIsRefusedIfItDependsOnHowAnExpiredJobEnded(t *testing.T) {
	for _, test := range []struct {
		key     string
		first   events.State
		codes   [2]events.Code // with which the two members end
		refused bool
	}{
		{"after", events.Cancelled, [2]events.Code{events.CodeCancelled, events.CodeCancelled}, true},
		{"after", events.Failed, [2]events.Code{events.CodeDependencyFailed, events.CodeTaskFailed}, true},
		{"after", events.Succeeded, [2]events.Code{events.CodeTaskFailed, events.CodeTaskFailed}, false},
		{"after_any", events.Failed, [2]events.Code{events.CodeCancelled, events.CodeCancelled}, false},
		{"after_failure", events.Failed, [2]events.Code{events.CodeTaskFailed, events.CodeTaskFailed}, true},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			d := newDesk(t)
			first := d.Submit("")
			specJSON := fmt.Sprintf(`{"command": "true", "array": "0-1", %q: [%q]}`, test.key, first.ID)
			array := d.decide(userA, nil, submission("1", specJSON)).Fact
			d.Apply("intake", first.Fact(&events.JobFinished{Outcome: events.Outcome{State: test.first}}))
			expired := &events.HistoryExpired{Teams: map[string]events.TeamExpiry{d.Team: {Summaries: d.State.Sequence}}}
			d.Apply("intake", events.Event{Team: events.FleetTeam, Data: expired})
			for index, code := range test.codes {
				outcome := events.Outcome{State: events.Failed, Reason: events.Reason{Code: code}}
				array.Data = events.NewArrayChanged(array.Subject, events.IndicesFrom(index, index), &events.JobFinished{Outcome: outcome})
				d.Apply("intake", array)
			}

			request := structured(events.TypeJobRerun, "2", fmt.Sprintf(`{"id": %q}`, array.Subject))
			verdict := admission.Decide(d.State, admission.Read(userA, nil, []byte(request)), d.Now)
			if test.refused {
				d.expectRefusal(verdict, events.CodeUnknownJob, "give the rerun its own "+test.key)
			} else if len(verdict.Facts) != 1 {
				t.Errorf("got %s", d.text(verdict.Fact))
			}
		})
	}
}
