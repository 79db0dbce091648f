package booking_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func (s *stack) wantPlan(keys, start string, texts ...string) {
	s.t.Helper()
	plan, refusal := admission.Plan(s.State, s.caller(), *s.jobSpec(keys), s.Now)
	if refusal != nil || plan.Start == nil || plan.Start.Format(time.TimeOnly) != start {
		s.t.Fatalf("%s: got %+v, %v; want a start at %s", keys, plan, refusal, start)
	}
	s.wantTexts(fmt.Sprint(plan.Reasons, plan.Remedies, plan.Warnings), texts...)
}

func TestOtherJobsStayOffUnlessTheyEndInTime(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: run, start: +2h, for: 1h", "n-1")
	s.wantPlan(wholeNode+"nodes: 2", "15:00:00", "what is free is reserved", "n-1 goes to run (team team-a) at 2030-01-01 14:00 UTC", "--time 1h58m", "--preemptible")
	gang := s.submit(wholeNode+"nodes: 2, time: 2h", "")
	// The gang cannot start for hours, so it keeps nothing idle meanwhile.
	small := s.submit("resources: {gpu: 1}", "n-2")
	short := s.submit(wholeNode+"time: 1h59m30s", "n-1")
	s.refused(&events.JobUpdate{ID: short.ID, Time: new(events.Duration(2 * time.Hour))}, events.CodeInUse, "n-1 is reserved for run")
	s.exit(small, 0)
	s.pass(150 * time.Minute)
	s.wantEnd(short, events.CodeTimeLimit, "14:00:00")
	s.wantPlan(wholeNode+"nodes: 2, priority: 40", "17:00:00", "reserved for run (team team-a) until 2030-01-01 15:00 UTC")
	s.wantAt(gang, "")
	s.pass(30 * time.Minute)
	s.wantAt(gang, "n-1 n-2")
}

func TestAJobWithoutALimitRunsUntilAFarOffOpening(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: run, start: +25h, for: 1h", "n-1")
	job := s.submit(wholeNode+"grace: 10m", "n-1")
	s.wantTexts(fmt.Sprint(view.Job(s.State, job).Warnings), "reserved for run", "2030-01-02 12:50 UTC", "queued again")
	s.pass(24*time.Hour + 49*time.Minute)
	if job.State != events.Running {
		t.Errorf("before its grace period it is %s", job.State)
	}
	s.pass(11 * time.Minute)
	s.wantAt(job, "")
	s.submit(wholeNode+"reservation: run, time: 10m", "n-1")
	s.pass(time.Hour)
	s.wantAt(job, "n-1")
}

func TestAJobThatStartedLateIsEvictedForTheReservation(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: run, start: +2h, for: 1h", "n-1")
	job := s.Submit("{command: train, " + wholeNode + "time: 1h}")
	placed, _ := s.matcher.Round(s.State, s.Now)
	s.Apply("matcher", placed...)
	s.Advance(90 * time.Minute)
	s.Start(job)
	job.Last().PlacedAt = s.Now // the stand-in for its tasks counts their limit from there
	s.settle()
	s.pass(30 * time.Minute)
	s.wantAt(job, "")
	if job.State != events.Queued {
		t.Errorf("it is %s", job.State)
	}
}

func TestAJobThatEndedWhileBerthWasDownKeepsItsResult(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: run, for: 1h", "n-1")
	s.reserve("name: later, start: +30m, for: 1d", "n-2")
	inside, borrower := s.submit(wholeNode+"reservation: run", "n-1"), s.submit(wholeNode+"preemptible: true", "n-2")
	s.Advance(2 * time.Hour)
	evictions, _ := s.matcher.Round(s.State, s.Now)
	s.Apply("matcher", evictions...)
	for _, job := range s.State.Placed() {
		progress := attempts.NewProgress(1, 1, true, s.Now)
		s.Apply("launcher", attempts.Step(s.State, job, progress, s.Now).Facts...)
		progress.Observe(0, attempts.Observation{Phase: attempts.Gone, Started: true, ExitCode: new(0)})
		s.Apply("launcher", attempts.Step(s.State, job, progress, s.Now).Facts...)
	}
	if len(evictions) != 1 || inside.State != events.Succeeded || borrower.State != events.Succeeded {
		t.Errorf("after %d evictions they are %s and %s", len(evictions), inside.State, borrower.State)
	}
}

func TestAJobWaitsForItsReservationAndStaysInside(t *testing.T) {
	s := newStack(t, nodes("n", 3, h100))
	s.reserve("name: run, start: +2h, for: 4h", "n-1")
	first, second := s.submit(wholeNode+"reservation: run, time: 1h", ""), s.submit(wholeNode+"reservation: run, time: 1h", "")
	if first.Waiting.Code != events.CodeNotOpen {
		t.Errorf("it waits with %+v", first.Waiting)
	}
	s.wantPlan(wholeNode+"reservation: run, time: 1h", "16:00:00", "waits for its reservation run to open at 2030-01-01 14:00 UTC", "--spill")
	s.refused(s.jobSpec(wholeNode+"reservation: run, nodes: 2"), events.CodeNeverFits, "the reservation run cannot provide", "2 nodes: not in the reservation run")
	s.pass(2 * time.Hour)
	s.wantAt(first, "n-1")
	s.wantAt(second, "")
	s.exit(first, 0)
	s.wantAt(second, "n-1")

	s.refused(s.jobSpec("reservation: spring"), events.CodeBadReservation, `there is no reservation "spring"`)
	s.as("b").refused(s.jobSpec("reservation: run"), events.CodeBadReservation, "belongs to team team-a")
	s.pass(4 * time.Hour)
	s.as("team-a").refused(s.jobSpec("reservation: run"), events.CodeBadReservation, "ended at 2030-01-01 18:00 UTC")
}

func TestAJobThatMaySpillPrefersItsReservation(t *testing.T) {
	s := newStack(t, nodes("n", 3, h100))
	s.reserve("name: run, node_names: [n-2], for: 2h", "n-2")
	const spills = wholeNode + "reservation: run, spill: true, "
	s.exit(s.submit(spills+"nodes: 3", "n-1 n-2 n-3"), 0)
	s.exit(s.submit(spills+"time: 6h", "n-1"), 0)
	inside, outside := s.submit(spills, "n-2"), s.submit(spills, "n-1")
	s.pass(3 * time.Hour)
	if inside.State != events.Running || len(inside.Attempts) != 2 || inside.Last().Reservation != nil || len(outside.Attempts) != 1 {
		t.Errorf("after the end they have had %d and %d attempts", len(inside.Attempts), len(outside.Attempts))
	}
}

func TestAShortReservationStillRunsAJobWithALongGrace(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: run, for: 20s", "n-1")
	job := s.submit("reservation: run", "n-1")
	s.pass(time.Minute)
	s.wantEnd(job, events.CodeReservationEnded, "12:00:20")
}

func TestIdleNodesAreLentAndTakenBack(t *testing.T) {
	s := newStack(t, nodes("n", 3, h100))
	s.setTeam(events.Team{Name: "b", MaxPriority: new(100)})
	r := s.reserve("name: run, nodes: 2, for: 1d, lend_idle: true", "n-1 n-2")
	s.reserve("name: kept, for: 1d", "n-3")
	const borrows = wholeNode + "preemptible: true, priority: 100, grace: 1m"
	first, second := s.as("b").submit(borrows, "n-1"), s.submit(borrows, "n-2")
	third := s.submit(borrows, "")
	s.submit(wholeNode+"time: 1m", "")
	s.pass(time.Hour)

	own := s.as("team-a").submit(wholeNode+"reservation: run, priority: 0", "")
	s.pass(time.Minute)
	s.wantAt(own, "n-1")
	s.wantAt(first, "")
	s.wantAt(third, "")
	if len(second.Attempts) != 1 || second.State != events.Running {
		t.Errorf("a borrower whose node was not needed is %s", second.State)
	}
	s.pass(59 * time.Minute)
	if got := view.Reservation(s.caller(), r, s.Now).GPUHours; *got != (events.GPUHours{Used: 7.866667, Lent: 24.133333, Remaining: 352}) {
		t.Errorf("got %+v", got)
	}
	s.exit(own, 0)
	s.wantAt(first, "n-1")
}

func TestBorrowersAreGoneAtTheOpeningIfTheOwnerWaits(t *testing.T) {
	for _, ownerWaits := range []bool{false, true} {
		s := newStack(t, nodes("n", 1, h100))
		s.reserve("name: run, start: +1h, for: 1d, lend_idle: true", "n-1")
		borrower := s.submit(wholeNode+"preemptible: true", "n-1")
		runs := borrower
		if ownerWaits {
			runs = s.submit(wholeNode+"reservation: run", "")
		}
		s.pass(time.Hour)
		s.wantAt(runs, "n-1")
		if len(runs.Attempts) != 1 {
			t.Errorf("it has had %d attempts", len(runs.Attempts))
		}
	}
}

const staged = wholeNode + "reservation: run, stage: {command: fetch, resources: {cpu: 2}}, "

func TestTheStageRunsBeforeTheReservationOpensAndOutsideIt(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: run, start: +2h, for: 4h, lend_idle: true", "n-1")
	job := s.submit(staged, "n-2")
	if task := job.Last().Tasks[0]; job.State != events.Staging || len(task.GPUs) > 0 || task.Booked.CPUMilli != 2000 || attempts.SpecOf(job).Pools[0].Command.Script != "fetch" {
		t.Fatalf("it is %s with %+v", job.State, task)
	}
	s.exit(job, 0)
	s.wantAt(job, "")
	s.pass(2 * time.Hour)
	s.wantAt(job, "n-1")
	s.exit(job, 0)
	s.wantEnd(job, events.CodeCompleted, "14:00:00")

	s.submit("resources: {cpu: 64}", "n-2")
	s.wantTexts(s.submit(staged+"preemptible: true", "").Waiting.Message, "for its stage")
}

func TestAFailedStageFailsTheJobBeforeItHasHadAGPU(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: run, for: 4h", "n-1")
	job := s.submit(staged+"retries: 1", "n-2")
	s.exit(job, 3)
	s.exit(job, 4)
	s.wantEnd(job, events.CodeStageFailed, "12:00:00")
	if len(job.Attempts) != 2 || !job.Last().Stage || *job.Outcome.ExitCode != 4 {
		t.Errorf("got %d attempts and %+v", len(job.Attempts), job.Outcome)
	}
}

func TestASuccessfulStageCostsNoRetryAndIsNotRepeated(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	job := s.submit(wholeNode+"stage: {command: fetch}, retries: 1", "n-1")
	s.exit(job, 0)
	s.exit(job, 1)
	if len(job.Attempts) != 3 || job.Last().Stage || job.State != events.Running {
		t.Errorf("it is %s in attempt %d", job.State, len(job.Attempts))
	}
}

func TestAJobIsRefusedOrWarnedIfItsStageOrItsGangHasNowhereToGo(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.refused(s.jobSpec("stage: {command: fetch, resources: {memory: 1TB}}"), events.CodeNeverFits, "for its stage")
	s.refused(s.jobSpec("stage: {command: fetch}, resources: {gpu: A100}"), events.CodeNeverFits, "other model")
	s.reserve("name: run, start: +2h, for: 4h", "n-1")
	s.wantTexts(fmt.Sprint(s.submit(staged, "").Warnings), "the stage takes no reserved node")
	s.submit(staged+"time: 1h", "n-1")
}

func TestTheGangFollowsItsStageToOneBackend(t *testing.T) {
	s := newStack(t, nodes("cpu", 1), nodes("n", 1, h100))
	machine := s.State.Node("n-1").Machine
	machine.Name, machine.Backend, machine.GPUs = "cloud-cpu", "cloud", nil
	s.Offer(events.Offer{Machine: machine, Limit: 1})
	job := s.submit(wholeNode+"stage: {command: fetch}, backends: [cloud, hosts]", "cpu-1")

	machine.Name, machine.GPUs = "cloud-gpu", s.State.Node("n-1").GPUs
	s.Offer(events.Offer{Machine: machine, Limit: 1})
	s.exit(job, 0)
	s.wantAt(job, "n-1")
}

func TestAJobWithALongGraceBorrowsNothingThatIsOpen(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: r, nodes: 2, start: +2h, for: 1h, lend_idle: true", "n-1 n-2")
	s.setTeam(events.Team{Name: "team-a", MaxGrace: events.Duration(time.Hour)})
	slow, quick := s.submit(wholeNode+"preemptible: true, grace: 1h", "n-1"), s.submit(wholeNode+"preemptible: true", "n-2")
	s.pass(2*time.Hour + time.Minute)
	s.wantAt(slow, "")
	s.wantAt(quick, "n-2")
	s.submit(wholeNode+"reservation: r", "n-1")
}

func TestAStartIsForetoldWithinAJobsOwnReservation(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: r, start: +10m, for: 1h", "n-1")
	s.wantPlan(wholeNode+"reservation: r, spill: true, time: 20m", "12:10:00")
	s.pass(10 * time.Minute)
	s.submit(wholeNode+"reservation: r, time: 5h", "n-1")
	why := view.Why(s.State, s.submit(wholeNode+"reservation: r, time: 5m", ""), s.Now)
	s.wantTexts(fmt.Sprint(why.Reasons), "ends at 2030-01-01 13:10 UTC, which may be before its turn")
	if why.Start != nil {
		t.Errorf("it is promised a start at %s", why.Start)
	}
}

func TestALimitThatIsRaisedPastTheReservationIsWarnedOf(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: r, for: 1h", "n-1")
	job := s.submit(wholeNode+"reservation: r, time: 10m", "n-1")
	for limit, want := range map[time.Duration]int{30 * time.Minute: 0, 9 * time.Hour: 1} {
		updated := s.ask(&events.JobUpdate{ID: job.ID, Time: new(events.Duration(limit))}).Data.(*events.JobUpdated)
		if len(updated.Warnings) != want {
			t.Errorf("a limit of %s gave the warnings %q", limit, updated.Warnings)
		}
	}
}

func TestAJobThatCouldNeverSpillStillRunsInItsReservation(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	s.reserve("name: run, for: 2h", "n-1")
	s.setTeam(events.Team{Name: s.Team, Ceiling: map[string]int{"H100": 4}})
	const spills = wholeNode + "reservation: run, spill: true"
	first, second := s.submit(spills, "n-1"), s.submit(spills, "")
	s.exit(first, 0)
	s.wantAt(second, "n-1")
}
