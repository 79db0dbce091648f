package lepton

import (
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/jobspec"
)

const kindName = "lepton"

// Kind declares the backend.
var Kind = backend.Kind{
	Name:          kindName,
	PaidByDefault: true,
	NewSettings:   func() backend.Settings { return new(Settings) },
	CheckVolume:   checkVolume,
	Rules:         jobspec.Rules{Check: checkJob, Pins: pinsOf},
}

// Open implements backend.Settings.
func (s Settings) Open(env backend.Env) (backend.Backend, error) { return New(s, env) }
