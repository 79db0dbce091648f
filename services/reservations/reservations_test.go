package reservations_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/reservations"
)

// mirror passes on what it is told, and returns what the test answers.
type mirror struct {
	told    chan string
	answers chan error
}

func (m mirror) Reflect(ctx context.Context, reserved []backend.ReservedNode) error {
	m.told <- fmt.Sprint(reserved)
	select {
	case err := <-m.answers:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestAMirrorFollowsTheCalendarAndCannotHoldItUp(t *testing.T) {
	p := servicetest.New(t, natstest.Start(t))
	grant := func(id, node string, start time.Time) {
		end := start.Add(time.Hour)
		p.Write("probe", events.Event{Team: events.FleetTeam, Subject: node, Data: &events.NodeReported{Node: events.Node{Machine: events.Machine{Name: node, Backend: "lab"}}}})
		p.Write("matcher",
			events.Event{Team: "a", Subject: id, Data: &events.ReservationRequested{ID: id, Name: id, Start: start, End: end}},
			events.Event{Team: "a", Subject: id, Data: &events.ReservationGranted{ID: id, Backend: "lab", Nodes: []string{node}, Start: start, End: end}})
	}
	lab := mirror{make(chan string, 1), make(chan error)}
	expect := func(want string) {
		t.Helper()
		if got := natstest.Receive(t, lab.told); got != want {
			t.Fatalf("the mirror was told %s, want %s", got, want)
		}
	}
	grant("soon", "n-1", time.Now().Add(10*time.Minute))
	grant("later", "n-2", time.Now().Add(2*time.Hour))
	p.Run(func(ctx context.Context, env service.Env) error {
		return reservations.Run(ctx, env, map[string]backend.Mirror{"lab": lab})
	})
	expect("[{n-1 soon}]")

	grant("now", "n-3", time.Now())
	p.Await("the opening", func(st *state.State) bool { return st.Reservation("now").Opened })
	lab.answers <- nil
	expect("[{n-1 soon} {n-3 now}]")
	lab.answers <- errors.New("the API server is away")
	expect("[{n-1 soon} {n-3 now}]")
	lab.answers <- nil

	p.Write("intake", events.Event{Team: "a", Subject: "soon", Data: &events.ReservationReleased{ID: "soon"}})
	expect("[{n-3 now}]")
}
