package admission

import (
	"reflect"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// FinishAbandoned ends the jobs that were cancelled with nothing running, or whose dependency
// has failed. It is a second step because a placement may land just before the cancellation,
// and the launcher then has the last word.
func FinishAbandoned(st *state.State) []events.Event {
	var facts []events.Event
	for _, job := range st.Abandoned() {
		facts = append(facts, job.Facts(&events.JobFinished{Name: job.Name, Outcome: job.AbandonedOutcome()})...)
	}
	return facts
}

// ChangeSettings returns the fact that puts a policy in force, unless it already is.
func ChangeSettings(st *state.State, policy events.Policy) []events.Event {
	policy = config.FillPolicy(policy)
	if reflect.DeepEqual(policy, st.Policy) {
		return nil
	}
	return []events.Event{{Team: events.FleetTeam, Subject: "policy", Data: &events.SettingsChanged{Policy: policy}}}
}
