package host_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestManyLargeLaunchesGoInOrdersThatEachListEveryTask(t *testing.T) {
	const tasks = 20
	spec := statetest.New(t, "").Spec("")
	var wanted []backend.Attempt
	for i := range tasks {
		wanted = append(wanted, backend.Attempt{
			Gang:  attempts.Gang{Job: fmt.Sprint("job-", i), Attempt: 1, Spec: spec, Tasks: []events.Task{{Pool: "worker", Node: "node"}}, Ports: []int{20000}},
			Goals: []attempts.Goal{attempts.Start}, Agents: []string{"agent"}, Inherited: []string{"LARGE=" + strings.Repeat("x", 100<<10)},
		})
	}
	conn := natstest.Start(t).Connect()
	orders := natstest.Subscribe(t, conn, wire.OrderSubject("agent"))
	session, err := host.Runner{Conn: conn, Logger: slog.New(slog.DiscardHandler)}.Open(t.Context(), 1, func(backend.Update) {})
	natstest.Must(t, err)
	session.Sync(2, wanted)

	for launched := map[string]bool{}; len(launched) < tasks; {
		order, before := natstest.Next[wire.Order](t, orders), len(launched)
		for _, task := range order.Tasks {
			if task.Goal == attempts.Start && task.Launch != nil {
				launched[task.ID.Job] = true
			}
		}
		// An agent stops any task that an order leaves out.
		if encoded, _ := json.Marshal(order); len(order.Tasks) != tasks || len(encoded) > int(events.MB) || len(launched) == before {
			t.Fatalf("an order of %d bytes lists %d tasks and launches %d more", len(encoded), len(order.Tasks), len(launched)-before)
		}
	}
}
