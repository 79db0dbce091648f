package vertex

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Render returns the bodies that the launcher would send for a normalized job, in order, on the
// machines that the matcher picks. What only a stack knows is a placeholder in angle brackets.
func (settings Settings) Render(policy events.Policy, job events.JobSpec, team string) ([]any, error) {
	if settings.Project == "" {
		settings, policy = placeholderSettings(settings, policy, job)
	}
	r := New(settings, "<log>")
	// The job's backends and dependencies do not affect the request.
	job.Backends = []string{settings.Name}
	job.After = nil
	if !r.hasReservation(&job) && job.Spill {
		job.Reservation = ""
		job.Spill = false
	} else if !r.hasReservation(&job) && job.Reservation != "" {
		return nil, &events.Refusal{Reason: events.Reason{Code: events.CodeBadReservation, Message: fmt.Sprintf(
			"reservation: %.80q is not a Compute Engine reservation in %s; "+
				"write it like projects/PROJECT/zones/ZONE/reservations/NAME", job.Reservation, settings.Region)}}
	}
	plan, err := planOn(settings, policy, job, team)
	if err != nil {
		return nil, err
	}
	reducers := slices.DeleteFunc(slices.Clone(plan.Tasks), func(task events.Task) bool {
		return task.Role != events.Reducer
	})
	gangs := []attempts.Gang{{Spec: new(jobspec.WithReducers(job, len(reducers))), Tasks: plan.Tasks}}
	if plan.Stage != nil {
		gangs = slices.Insert(gangs, 0, attempts.Gang{
			Spec:  new(jobspec.StageOf(job)),
			Tasks: []events.Task{*plan.Stage},
		})
	}
	var bodies []any
	for i, gang := range gangs {
		gang.Job = "<job>"
		gang.Attempt = i + 1
		gang.TraceParent = "<traceparent>"
		attempt := &backend.Attempt{
			Gang:    gang,
			Name:    cmp.Or(job.Name, "<name>"),
			Team:    team,
			Volumes: map[string]events.Volume{},
		}
		for _, name := range job.Secrets {
			attempt.Secrets = append(attempt.Secrets, name+"=<secret>")
		}
		for _, mount := range job.Mounts {
			attempt.Volumes[mount.Volume] = policy.Volumes[mount.Volume][settings.Name]
		}
		body, err := r.bodyOf(attempt)
		if err != nil {
			return nil, err
		}
		// A label cannot hold angle brackets.
		maps.Copy(body.Labels, map[string]string{
			logLabel:     "placeholder-log",
			attemptLabel: fmt.Sprint("placeholder-job-", i+1),
			userLabel:    "placeholder-user",
		})
		bodies = append(bodies, body)
	}
	return bodies, nil
}

// placeholderSettings returns settings that allow all that the job asks for.
func placeholderSettings(settings Settings, policy events.Policy, job events.JobSpec) (Settings, events.Policy) {
	settings.Name = "placeholder-backend"
	settings.Region = cmp.Or(polling.GoogleReservationRegion(job.Reservation), job.NodeLabels["region"], "<region>")
	settings.CUDA = "99.0"
	settings.Quota = map[string]int{cpuQuota: 1 << 20}
	for _, m := range catalogue() {
		settings.Quota[m.Accelerator] = 1 << 20
	}
	account := job.Vertex.ServiceAccount
	if account != "" {
		settings.ServiceAccounts = []string{account}
	}
	if job.Vertex.Network != "" || len(job.Mounts) > 0 {
		settings.Networks = []string{cmp.Or(job.Vertex.Network, "<network>")}
	}
	policy.Volumes = map[string]map[string]events.Volume{}
	for _, mount := range job.Mounts {
		policy.Volumes[mount.Volume] = map[string]events.Volume{
			settings.Name: {Server: "<server of " + mount.Volume + ">", Path: "/<path>"},
		}
	}
	return settings, policy
}

// planOn asks the scheduler where the job would go, with nothing else running and no team's limits.
func planOn(settings Settings, policy events.Policy, job events.JobSpec, team string) (events.Plan, error) {
	st := state.New()
	st.Rules = backend.Kinds{Kind}.Rules()
	settings.AllowedTeams = nil
	bare := config.FillPolicy(events.Policy{
		Volumes: policy.Volumes,
		Limits:  events.Limits{GangSize: policy.Limits.GangSize},
	})
	facts := append([]events.Event{
		{Team: events.FleetTeam, Data: &events.SettingsChanged{Policy: bare}},
	}, capacity.Offers(st, settings.Name, offersOf(settings))...)
	for _, fact := range facts {
		fact.Sequence = st.Sequence + 1
		if err := st.Apply(fact); err != nil {
			return events.Plan{}, err
		}
	}
	plan := explain.Why(st, scheduler.Imagined(st, state.Caller{Team: team}, job), time.Now())
	if plan.Verdict == events.Now {
		return plan, nil
	}
	return plan, &events.Refusal{
		Reason: events.Reason{
			Code:    events.CodeNeverFits,
			Message: "the job never fits on Vertex AI: it " + plan.Reasons[0].Message,
		},
		Reasons: plan.Reasons, Remedies: plan.Remedies,
	}
}
