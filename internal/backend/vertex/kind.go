package vertex

import (
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

const kindName = "vertex"

// Kind declares the backend.
var Kind = backend.Kind{
	Name:           kindName,
	PaidByDefault:  true,
	BringsReducers: true,
	NewSettings:    func() backend.Settings { return new(Settings) },
	CheckVolume:    checkVolume,
	Rules: jobspec.Rules{
		Check:      checkJob,
		Pins:       pinsOf,
		ReducerPin: reducerPin,
		// Google sells its small H100 machines only as Spot or with flex start.
		CountsAsPreemptible: func(job *events.JobSpec) bool { return job.Vertex.FlexStart },
	},
}

// Open implements backend.Settings.
func (s Settings) Open(env backend.Env) (backend.Backend, error) { return New(s, env.LogID), nil }
