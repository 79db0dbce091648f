package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func TestWhyAgreesWithTheRoundAndNamesNoOtherTeamsJob(t *testing.T) {
	eachScene(t, 6, everything, func(t *testing.T, s scene) {
		s.play(t, func(st *state.State, fact events.Event) {
			if fact.Sequence%7 != 0 {
				return
			}
			facts, _ := new(scheduler.Scheduler).Round(st, fact.Time)
			for _, job := range st.Queue() {
				plan := explain.Why(st, job, fact.Time)
				starts := slices.ContainsFunc(facts, func(decided events.Event) bool {
					_, placed := decided.Data.(*events.JobPlaced)
					return placed && decided.Subject == job.ID
				})
				if starts != (plan.Verdict == events.Now) || (plan.Start != nil && plan.Start.Before(fact.Time)) {
					t.Fatalf("before fact %d at %s, %s starts: %t; why says %+v", fact.Sequence, fact.Time, job.ID, starts, plan)
				}
				text := fmt.Sprint(plan.Reasons, plan.Remedies, job.Waiting)
				for _, other := range st.AllJobs() {
					if other.Team != job.Team && strings.Contains(text, other.ID) {
						t.Fatalf("%s learns of %s: %s", job.ID, other.ID, text)
					}
				}
			}
		})
	})
}
