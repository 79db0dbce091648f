package kubernetes

import (
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/pkg/events"
)

const kindName = "kubernetes"

// Kind declares the backend. It has no rules, because a pod can do all that a container job may ask for.
var Kind = backend.Kind{
	Name:        kindName,
	NewSettings: func() backend.Settings { return new(Settings) },
	CheckVolume: checkVolume,
}

// Open implements backend.Settings.
func (s Settings) Open(env backend.Env) (backend.Backend, error) { return New(s, env) }

func checkVolume(volume events.Volume) string {
	fault := backend.CheckNodeVolume(volume)
	if fault == "" && volume.Docker != "" {
		return "only hosts have Docker volumes; give claim or path"
	}
	return fault
}
