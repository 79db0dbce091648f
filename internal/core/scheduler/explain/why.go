// Package explain answers berth plan and berth why: where a job would start now, or else why it
// cannot, when it is expected to, and what change would let it. Read why.go first.
//
// It has no rules of its own. It replays the scheduler's round up to the job's turn, and puts
// placement's refusals into words.
package explain

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/internal/words"
	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/core/scheduler/preemption"
	"github.com/berth/berth/internal/core/scheduler/queue"
	"github.com/berth/berth/internal/core/scheduler/quota"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Why says where a queued or an imagined job goes now, or else why not, and when it is expected to.
func Why(st *state.State, job *state.Job, now time.Time) events.Plan { return why(st, job, now, false) }

// Briefly is Why without the remedies and the estimate, which take most of its time.
func Briefly(st *state.State, job *state.Job, now time.Time) events.Plan {
	return why(st, job, now, true)
}

func why(st *state.State, job *state.Job, now time.Time, brief bool) events.Plan {
	var plan events.Plan
	if job.NeedsStage() {
		plan = explainWithStage(st, job, now, brief)
	} else {
		plan = explainAttempt(st, job, now, brief)
	}
	own := job.Within
	isConfined := own != nil && !job.Spec.Spill
	if isConfined && plan.Verdict == events.Later && plan.Start != nil && !plan.Start.Before(own.End) {
		plan.Start, plan.Expected = nil, nil
		message := fmt.Sprintf("its reservation %s ends at %s, which may be before its turn; extend that, or use spill",
			own.Name, events.FormatTime(own.End))
		plan.Reasons = append(plan.Reasons, events.Reason{Code: events.CodeReservationEnded, Message: message})
	}
	return plan
}

// WhyNever is the summary for a job that scheduler.CouldEverFit has found no place for. It needs no round.
func WhyNever(st *state.State, job *state.Job) events.Reason {
	return scheduler.NeverFits(placement.IdealFleet(st), placement.NewGang(st, job))
}

// WhyNotReservable says why the fleet could never meet a reservation's need: a summary, and then the
// nodes counted by reason.
func WhyNotReservable(st *state.State, need placement.Need) []events.Reason {
	g := *need.Gang
	g.Job = scheduler.Imagined(st, state.Caller{}, *g.Spec)
	report := newReport(placement.IdealFleet(st), &g, false)
	report.forReservation = true
	summary := events.Reason{
		Code:    events.CodeNeverFits,
		Message: "needs " + g.String() + ", which the fleet cannot provide",
	}
	return append([]events.Reason{summary}, report.reasons()...)
}

// explainWithStage explains the stage if that is what waits, and otherwise the gang that follows it.
func explainWithStage(st *state.State, job *state.Job, now time.Time, brief bool) events.Plan {
	gang := explainAttempt(st, placement.WithoutStage(job), now, brief)
	if gang.Verdict == events.Never {
		return gang
	}
	stage := explainAttempt(st, job, now, brief)
	if stage.Verdict != events.Now {
		return stage
	}
	gang.Stage = &stage.Tasks[0]
	return gang
}

// replay is a round that has been played up to one job's turn.
type replay struct {
	*scheduler.Round
	scheduler *scheduler.Scheduler
	job       *state.Job
	imagined  bool
	brief     bool
}

func newReplay(st *state.State, job *state.Job, now time.Time) *replay {
	r := &replay{scheduler: &scheduler.Scheduler{}, job: job, imagined: job.Class() == nil}
	r.scheduler.Placement.Imagining = r.imagined
	r.Round = r.scheduler.NewRound(st, now)
	r.Holds.EvictForReservations()
	r.PlayUntil(job, nil)
	return r
}

// explainAttempt explains the job's next attempt.
func explainAttempt(st *state.State, job *state.Job, now time.Time, brief bool) events.Plan {
	r := newReplay(st, job, now)
	r.brief = brief
	g, gate := r.LimitedGangOf(job), r.Gate(job)
	found := r.Fleet.PlaceNow(g)
	plan := events.Plan{Verdict: events.Later, Tasks: []events.Task{}, Reasons: []events.Reason{}, Remedies: []string{}}
	switch {
	case gate.Code == "" && found != nil:
		plan.Verdict, plan.Start = events.Now, &now
		plan.Tasks, plan.Price = found.Tasks, found.Price

	case gate.Code == "":
		plan.Remedies = r.remedies()
		r.explainNoRoom(&plan, g, true)

	case gate.Code == events.CodeNotOpen && r.CouldEverFit(g):
		plan.Reasons = append(plan.Reasons, gate)
		plan.Remedies = r.remedies()
		expected := r.forecast()
		plan.Position = expected.position
		expected.addStartTo(&plan)

	default:
		if gate.Code != events.CodeNotOpen {
			plan.Reasons = append(plan.Reasons, describeGate(st, job, gate))
		}
		if found == nil {
			r.explainNoRoom(&plan, g, false)
		} else if gate.Code == events.CodeBackoff || gate.Code == events.CodeNotBefore {
			plan.Start = new(job.NotBefore)
		}
	}
	return plan
}

// explainNoRoom adds to a plan why a gang does not fit at its turn, and with inQueue also when it is expected to.
func (r *replay) explainNoRoom(plan *events.Plan, g *placement.Gang, inQueue bool) {
	couldEverFit := r.CouldEverFit(g)
	var expected forecast
	if !couldEverFit {
		plan.Verdict = events.Never
		g = quota.LimitIdeal(r.State, g)
	} else if inQueue {
		expected = r.forecast()
	}

	// The sites are counted first, since the gang's own hold would make its nodes look taken.
	report := newReport(r.Fleet, g, couldEverFit)
	report.now, report.imagined = r.Now, r.imagined
	if r.wouldGetHold(g, expected.position) {
		report.hold = r.Holds.Hold(g)
	}
	if report.hold != nil {
		plan.Reasons = append(plan.Reasons, r.holdReason(g, report.hold))
		expected.take(report.hold)
	} else {
		plan.Reasons = append(plan.Reasons, r.Refuse(g))
	}
	plan.Reasons = append(plan.Reasons, report.reasons()...)

	plan.Position, plan.Price = expected.position, expected.price
	switch plan.Reasons[0].Code {
	case events.CodeCeiling, events.CodeUserCeiling, events.CodeQuota, events.CodeBudget:
		return // the end of such a wait is not known
	case events.CodeResting:
		expected.start = r.BackoffFor(g).Until
	case events.CodeBusy, events.CodeHeld:
		if expected.nodes != nil && !r.brief {
			plan.Estimate = r.estimate(expected.start)
		}
	}
	expected.addStartTo(plan)
}

// wouldGetHold takes the job's place in the queue, or 0. A round makes no hold while there is nothing
// to keep, so that no job ahead has one does not make this job the first.
func (r *replay) wouldGetHold(g *placement.Gang, position int) bool {
	if position <= 1 {
		return position == 1
	}
	return !r.Holds.HasNothingToHold(g) && (queue.PositionOf(r.job).Index == 0 || r.job.Hold != nil)
}

// holdReason says of an imagined job what would be done for it, since nothing has been.
func (r *replay) holdReason(g *placement.Gang, hold *preemption.Hold) events.Reason {
	reason := scheduler.HoldReason(g, hold)
	switch {
	case !r.imagined:
	case reason.Code == events.CodePreempting:
		victims := words.Count(len(hold.Evicted), "preemptible job")
		reason.Message = "needs " + g.String() + "; it would evict " + victims + " and then start"
	case reason.Code == events.CodeHeld:
		reason.Message = "needs " + g.String() + "; the fleet is busy, and nodes would be held for it as they come free"
	}
	return reason
}

var awaitedEndings = map[jobspec.DependencyKind]string{
	jobspec.After:        "to succeed",
	jobspec.AfterEach:    "to succeed",
	jobspec.AfterAny:     "to end",
	jobspec.AfterFailure: "to fail",
}

// describeGate names the jobs that one waits for, which the round's own reason does not.
func describeGate(st *state.State, job *state.Job, gate events.Reason) events.Reason {
	if gate.Code != events.CodeDependency {
		return gate
	}
	const most = 5
	var clauses, names []string
	awaited := st.Awaited(job, most)
	for i, one := range awaited {
		names = append(names, fmt.Sprintf("%.80s (%s, %s)", one.Target.Reference(), one.Name, one.State))
		ending := awaitedEndings[one.Kind]
		if i+1 < len(awaited) && awaitedEndings[awaited[i+1].Kind] == ending {
			continue
		}
		if one.Kind == jobspec.AfterFailure && len(names) > 1 {
			names[0] = "one of " + names[0]
		}
		clauses = append(clauses, words.And(names)+" "+ending)
		names = nil
	}
	if job.Awaits > most {
		clauses = append(clauses, fmt.Sprintf("%d more", job.Awaits-most))
	}
	if len(clauses) > 0 {
		gate.Message = "waits for " + strings.Join(clauses, ", and for ")
	}
	return gate
}
