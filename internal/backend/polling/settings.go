package polling

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Settings has the keys that every cloud takes. A cloud's own settings embed it.
type Settings struct {
	config.Common
	Endpoint     string                  `json:"endpoint,omitempty" jsonschema:"the URL of the API; the default is the vendor's usual one"`
	TokenFile    string                  `json:"token_file,omitempty" jsonschema:"a file with a bearer token, which can be replaced while berth runs; absent: the credentials that the vendor's own tools use"`
	Poll         events.Duration         `json:"poll,omitempty" jsonschema:"the time between polls of the jobs and the capacity; the default is 10s"`
	Prices       map[string]events.Price `json:"prices,omitempty" jsonschema:"the price per hour, by shape or machine type; absent: berth's estimate on Vertex AI, and none on Lepton"`
	QueueTimeout events.Duration         `json:"queue_timeout,omitempty" jsonschema:"how long a job may wait in the cloud's queue before it is placed again; the default is 30m"`
}

const (
	defaultPoll         = 10 * time.Second
	defaultQueueTimeout = events.Duration(30 * time.Minute)
)

// Check implements config.KindSettings for these keys.
func (s *Settings) Check(ps *document.Problems, field, folder string) {
	config.CheckURL(ps, document.Child(field, "endpoint"), s.Endpoint)
	s.TokenFile = config.ResolvePath(ps, document.Child(field, "token_file"), folder, s.TokenFile)
}

// PollInterval is the time between polls.
func (s *Settings) PollInterval() time.Duration { return cmp.Or(time.Duration(s.Poll), defaultPoll) }

// Machine returns a machine with the fields that all of a cloud's offers have in common.
func (s *Settings) Machine(name string) events.Machine {
	return events.Machine{
		Name:        s.Name + "/" + name,
		Backend:     s.Name,
		BackendKind: s.Kind,
		Paid:        s.Paid,
		WholeGPUs:   true,
		StartWithin: cmp.Or(s.QueueTimeout, defaultQueueTimeout),
		Terms:       events.Terms{Teams: s.AllowedTeams, Uniform: true, FixedTime: true},
	}
}

// GoogleReservationRegion returns the region in the full path of a Compute Engine reservation, or "" for
// any other name. Other clouds need it too, to tell such a reservation from one of their own.
func GoogleReservationRegion(name string) string {
	parts := strings.Split(name, "/")
	if len(parts) != 6 || slices.Contains(parts, "") {
		return ""
	}
	if parts[0] != "projects" || parts[2] != "zones" || parts[4] != "reservations" {
		return ""
	}
	zone := parts[3]
	return zone[:max(0, strings.LastIndex(zone, "-"))]
}
