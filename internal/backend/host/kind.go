package host

import (
	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Kind declares the hosts. Unlike other kinds they exist in every stack and are reached over its own
// NATS connection, so the stack builds their Prober and Runner itself.
var Kind = backend.Kind{
	Name:        events.HostsBackend,
	NewSettings: func() backend.Settings { return new(settings) },
	CheckVolume: checkVolume,
}

// settings is an entry of "backends" that spells out the hosts. That is allowed, and changes nothing.
type settings struct{ config.Common }

func (s *settings) Check(ps *document.Problems, field, _ string) {
	if s.Name != s.Kind || s.Paid {
		ps.Add(field, "the hosts are always the backend hosts, and cost nothing; remove this entry")
	}
}

func (*settings) Open(backend.Env) (backend.Backend, error) { return nil, nil }

func checkVolume(volume events.Volume) string {
	fault := backend.CheckNodeVolume(volume)
	if fault == "" && volume.Claim != "" {
		return "only Kubernetes has claims; give path or docker"
	}
	return fault
}
