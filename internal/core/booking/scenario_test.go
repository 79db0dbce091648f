package booking_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

const wholeNode = "resources: {gpu: H100:8}, "

func TestOfTwoTeamsThatBookAtOnceOneWinsAndTheOtherHearsOfTheNextWindow(t *testing.T) {
	s := newStack(t, nodes("n", 4, h100))
	asked := s.reservationSpec("name: run, nodes: 3, " + wholeNode + "start: 2030-01-01 18:00, for: 6h")
	first, second := s.as("a").send("k", asked), s.as("b").send("k", asked)
	s.settle()
	s.wantNodes(s.State.Reservation(first.Fact.Subject), "n-1 n-2 n-3")
	refused := s.Log[len(s.Log)-1]
	if !second.Awaits.RefusedBy(refused) || refused.Team != "b" || s.State.Reservation(second.Fact.Subject) != nil {
		t.Fatalf("the last fact is %+v", refused.Data)
	}
	refusal := refused.Refusal()
	s.wantTexts(refusal.Reason.Message, "n-1, n-2, n-3: reserved for run (team a) from 2030-01-01 18:00 UTC to 2030-01-02 00:00 UTC", "the next window starts at 2030-01-02 00:00 UTC")
	s.wantTexts(fmt.Sprint(refusal.Remedies), "--start '2030-01-02 00:00 UTC' --for 6h", "--nodes 1")
	s.reserve("name: run, nodes: 3, "+wholeNode+"for: 6h, start: "+refusal.NextStart.Format(time.RFC3339), "n-1 n-2 n-3")
}

func TestOnlyTheNodeThatDiesIsReplaced(t *testing.T) {
	s := newStack(t, nodes("n", 3, h100), nodes("other", 2, a100))
	r := s.reserve("name: run, nodes: 2, "+wholeNode+"for: 1d", "n-1 n-2")
	job := s.submit(wholeNode+"reservation: run", "n-1")

	s.SetHealth("n-2", events.Unreachable)
	s.settle()
	s.wantNodes(r, "n-1 n-2")
	s.SetHealth("n-2", events.Lost)
	s.settle()
	s.wantNodes(r, "n-1 n-3")
	if got := s.history(r); got != "requested granted opened reassigned" || len(job.Attempts) != 1 || job.State != events.Running {
		t.Fatalf("the facts are %q, and the job is %s in attempt %d", got, job.State, len(job.Attempts))
	}

	s.drain("n-3")
	s.wantState(r, events.ReservationIsDegraded)
	s.wantTexts(r.Degraded.Message, "n-3 is drained")
	second := s.submit(wholeNode+"reservation: run", "")
	s.resume("n-3")
	s.wantState(r, events.ReservationIsOpen)
	s.wantAt(second, "n-3")
}

func TestAJobThatWouldOutlastItsReservationIsWarnedAndStopsOnTime(t *testing.T) {
	s := newStack(t, nodes("n", 1, h100))
	s.reserve("name: run, for: 1h", "n-1")
	job := s.submit(wholeNode+"reservation: run, time: 6h, grace: 5m, retries: 3", "n-1")
	s.wantTexts(fmt.Sprint(job.Warnings), "may outlast its reservation", "2030-01-01 13:00 UTC", "stopped 5m before")
	s.as("b").reserve("name: next, start: 2030-01-01 13:00, for: 1h", "n-1")
	next := s.submit(wholeNode+"reservation: next, time: 30m", "")
	if len(next.Warnings) > 0 {
		t.Errorf("a job that fits was warned: %q", next.Warnings)
	}

	s.pass(55*time.Minute - time.Second)
	if job.State != events.Running {
		t.Fatalf("before its notice the job is %s", job.State)
	}
	s.pass(time.Second)
	if job.State != events.Stopping {
		t.Fatalf("at its notice the job is %s", job.State)
	}
	s.pass(5 * time.Minute)
	s.wantEnd(job, events.CodeReservationEnded, "13:00:00")
	s.wantAt(next, "n-1")
}

func TestAPreemptibleJobBorrowsNodesAndIsGoneWhenTheirReservationOpens(t *testing.T) {
	s := newStack(t, nodes("n", 2, h100))
	r := s.reserve("name: evening, nodes: 2, start: 2030-01-01 18:00, for: 2h", "n-1 n-2")
	borrower := s.as("b").submit(wholeNode+"nodes: 2, preemptible: true, time: 12h, grace: 10m", "n-1 n-2")

	s.pass(6*time.Hour - 10*time.Minute - time.Second)
	if borrower.State != events.Running {
		t.Fatalf("it was evicted sooner than it had to be: %s", borrower.State)
	}
	s.pass(10*time.Minute + time.Second)
	s.wantAt(borrower, "")
	s.wantTexts(borrower.Last().Outcome.Reason.Message, "evicted for the reservation evening")

	s.pass(30 * time.Minute)
	own := s.as("team-a").submit("resources: {gpu: 4}, reservation: evening", "n-1")
	s.pass(time.Hour)
	s.exit(own, 0)
	if got, want := r.Hours(s.Now), (events.GPUHours{Used: 4, Idle: 20, Remaining: 8}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	s.pass(time.Hour)
	s.wantAt(borrower, "n-1 n-2")
	if got, want := r.Hours(s.Now), (events.GPUHours{Used: 4, Idle: 28}); got != want {
		t.Errorf("after the end: got %+v, want %+v", got, want)
	}
}
