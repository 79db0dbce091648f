// Package newbackend is a whole kind of backend in one package, as an example and as proof that
// nothing else needs to change. Its "echo" backend offers one machine, and prints a greeting in place
// of each task. kind_test.go is the backend, and use_test.go adds it to the list and uses it.
package newbackend

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

var echoKind = backend.Kind{
	Name:        "echo",
	NewSettings: func() backend.Settings { return new(settings) },
	CheckVolume: func(events.Volume) string { return "echo has no storage; remove this" },
	Rules:       jobspec.Rules{Check: checkJob},
}

type settings struct {
	config.Common
	Greeting string `json:"greeting" jsonschema:"what each task prints; required"`
}

func (s *settings) Check(ps *document.Problems, field, _ string) {
	if s.Greeting == "" {
		ps.Add(document.Child(field, "greeting"), "there is nothing to print; give a greeting")
	}
}

func (s *settings) Open(backend.Env) (backend.Backend, error) { return echo{settings: s}, nil }

func (s *settings) Render(_ events.Policy, job events.JobSpec, _ string) ([]any, error) {
	return []any{map[string]string{"print": s.Greeting, "image": job.Pools[0].Image}}, nil
}

func checkJob(job *events.JobSpec) (ps document.Problems) {
	if _, set := job.Env["QUIET"]; set {
		ps.Add("env.QUIET", "echo cannot be quiet; remove this")
	}
	return ps
}

// echo is the backend, its runner and the runner's session.
type echo struct {
	settings *settings
	output   *output.Stream
	ctx      context.Context
	observe  func(backend.Update)
}

func (e echo) Diagnose(context.Context) (found backend.Findings) {
	found.Add(backend.OK, "greeting", "", "it says %s", e.settings.Greeting)
	return found
}

func (e echo) Prober(logger *slog.Logger) backend.Prober {
	name := e.settings.Name
	offer := events.Offer{Limit: 8, Machine: events.Machine{
		Name: name + "/small", Backend: name, BackendKind: e.settings.Kind,
		CPUMilli: 4000, Supports: []string{events.FeatureImage},
	}}
	offers := func(context.Context) ([]events.Offer, error) { return []events.Offer{offer}, nil }
	return polling.Prober{Name: name, Poll: time.Second, Offers: offers, Logger: logger}
}

func (e echo) Runner(_ *slog.Logger, stream *output.Stream) backend.Runner {
	e.output = stream
	return e
}

func (e echo) Name() string { return e.settings.Name }

func (e echo) Open(ctx context.Context, _ uint64, observe func(backend.Update)) (backend.Session, error) {
	e.ctx = ctx
	e.observe = observe
	return e, nil
}

func (e echo) Sync(_ uint64, changed []backend.Attempt) {
	for _, attempt := range changed {
		for task, goal := range attempt.Goals {
			go func() {
				update := backend.Update{Job: attempt.Job, Attempt: attempt.Attempt, Task: task}
				update.Phase = attempts.Ready
				if goal != attempts.Prepare {
					update.Observation = e.run(output.TaskID{Job: attempt.Job, Attempt: attempt.Attempt, Task: task})
				}
				e.observe(update)
			}()
		}
	}
}

func (e echo) run(id output.TaskID) attempts.Observation {
	line := []events.Output{{Data: []byte(e.settings.Greeting + "\n")}}
	stored, err := e.output.Append(e.ctx, id, output.Cursor{}, 1, line)
	if err != nil {
		return attempts.Observation{Phase: attempts.Gone, Failure: events.CodeLaunchFailed, Detail: err.Error()}
	}
	return attempts.Observation{
		Phase: attempts.Gone, Started: true, ExitCode: new(0), Written: events.Written{Bytes: stored.Bytes},
	}
}
