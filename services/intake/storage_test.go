package intake_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/intake"
)

func TestAnEnvironmentGoesWithItsLastJob(t *testing.T) {
	d := open(t, natstest.Start(t))
	d.stop()
	d.Run(func(ctx context.Context, env service.Env) error {
		return intake.Run(ctx, env, d.vault, nil, members{}, events.Policy{Retention: events.Retention{Jobs: 1}})
	})
	keys := 0
	submit := func(environment string) *events.JobAccepted {
		keys++
		message := request(events.TypeJobSubmit, fmt.Sprint(keys), spec)
		message.Header.Set("ce-environment", events.EncodeEnvironment([]string{environment}))
		return d.ask(message).Data.(*events.JobAccepted)
	}
	isStored := func(job *events.JobAccepted) bool {
		_, err := d.vault.Environment(t.Context(), job.Environment)
		return !errors.Is(err, vault.ErrUnreadable)
	}
	queued, sharing, alone, newest := submit("A=1"), submit("A=1"), submit("B=1"), submit("C=1")
	for _, job := range []*events.JobAccepted{sharing, alone, newest} {
		d.ask(request(events.TypeJobCancel, "cancel", fmt.Sprintf(`{"id": %q}`, job.ID)))
	}
	natstest.Eventually(t, "the environment to go", func() bool { return !isStored(alone) })
	if again := submit("B=1"); !isStored(queued) || !isStored(newest) || !isStored(again) {
		t.Error("a job that is kept has lost its environment")
	}
}
