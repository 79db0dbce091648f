package audit_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// reserved has node-1 reserved from a second on, and a job that names that reservation.
func reserved(t *testing.T) (world, *state.Job) {
	w := world{statetest.New(t, fleet)}
	start, end := w.Now.Add(time.Second), w.Now.Add(time.Hour)
	w.aboutReservation(&events.ReservationRequested{ID: "r", Start: start, End: end})
	w.aboutReservation(&events.ReservationGranted{ID: "r", Nodes: []string{"node-1"}, Start: start, End: end})
	w.Apply("intake", events.Event{Team: w.Team, Subject: "job", Data: &events.JobAccepted{ID: "job", Spec: *w.Spec(""), Reservation: "r"}})
	return w, w.State.Job("job")
}

func (w world) aboutReservation(data any) {
	w.Apply("any", events.Event{Team: w.Team, Subject: "r", Data: data})
}

func (w world) placeInside(job *state.Job) audit.Report {
	w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Reservation: "r", Tasks: []events.Task{worker(0, "node-1")}}))
	return audit.Check(w.Log)
}

func TestAReservationTakesJobsOnceItIsOpenedWhateverTheMatchersClockSays(t *testing.T) {
	w, job := reserved(t)
	expectOne(t, apartFromUnfinished(w.placeInside(job)), audit.Trespass, "may not be in the reservation")

	w, job = reserved(t)
	w.aboutReservation(&events.ReservationOpened{ID: "r"})
	if faults := apartFromUnfinished(w.placeInside(job)); len(faults) > 0 {
		t.Errorf("found %q", faults)
	}
}

func TestAReleaseThatFinishesAJobVoidsItsPlacement(t *testing.T) {
	w, job := reserved(t)
	w.aboutReservation(&events.ReservationOpened{ID: "r"})
	w.aboutReservation(&events.ReservationReleased{ID: "r"})
	w.Apply("intake", job.Fact(&events.JobFinished{Outcome: job.AbandonedOutcome()}))
	report := w.placeInside(job)
	expectOne(t, report.Voided, audit.Void, "reservation was over")
	if len(report.Faults) > 0 {
		t.Errorf("found %q", report.Faults)
	}
}
