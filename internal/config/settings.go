package config

import (
	"math"
	"path/filepath"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// Settings is the settings file. Every key is optional.
type Settings struct {
	Version  int             `json:"version,omitempty" jsonschema:"1"`
	NATS     NATSSettings    `json:"nats,omitzero" jsonschema:"an external server to use instead of the embedded one"`
	Backends []Backend       `json:"backends,omitempty"`
	Storage  StorageSettings `json:"storage,omitzero"`
	Hosts    HostSettings    `json:"hosts,omitzero" jsonschema:"how the agent that reads this file runs tasks"`
	events.Policy
}

// NATSSettings says how to reach an external NATS server.
type NATSSettings struct {
	URL         string `json:"url,omitempty" jsonschema:"one or more, with commas between them"`
	User        string `json:"user,omitempty"`
	Password    string `json:"password,omitempty"`
	Credentials string `json:"credentials,omitempty" jsonschema:"the path of a .creds file"`
	CA          string `json:"ca,omitempty" jsonschema:"the path of the certificate authority for TLS"`
}

// StorageSettings shape the streams.
type StorageSettings struct {
	Output  events.Size `json:"output,omitempty" jsonschema:"the room for all tasks' output, after which the team that holds most loses some; the default is 4GB"`
	Facts   int         `json:"facts,omitempty" jsonschema:"how many of the newest facts the log keeps at least; the default is 500000"`
	Reserve events.Size `json:"reserve,omitempty" jsonschema:"with less than this free on the embedded server's disk, new work is refused; the default is 128MB"`
}

// ReadSettings reads a settings file and fills in the built-in values. An error is Problems.
func ReadSettings(name string, data []byte, kinds []Kind) (Settings, error) {
	// Filled in first, so that a 0 that was typed is not taken for a key that was left out.
	settings := Settings{Policy: jobspec.FillPolicy(events.Policy{})}
	positions, err := readFile(name, data, &settings, acceptKindKeys(kinds))
	if err != nil {
		return settings, err
	}
	var ps document.Problems
	checkVersion(&ps, settings.Version)
	byName := kindsByName{}
	for _, kind := range kinds {
		byName[kind.Name] = kind
	}
	byName.checkBackends(&ps, settings.Backends, positions, filepath.Dir(name))
	byName.checkVolumes(&ps, settings.Volumes, settings.Backends)
	if output := settings.Storage.Output; output != 0 && output < events.MB {
		ps.Add("storage.output", "%s is too little; give at least 1MB", output)
	}
	if settings.Storage.Facts != 0 {
		jobspec.CheckRange(&ps, "storage.facts", settings.Storage.Facts, 100, math.MaxInt32)
	}
	jobspec.CheckRange(&ps, "retention.jobs", settings.Retention.Jobs, 1, math.MaxInt32)
	if age := settings.Retention.Age; age < events.Duration(time.Second) {
		ps.Add("retention.age", "%s leaves no time to read how a job has ended; write it like 30d", age)
	}
	settings.GPURates = readRates(&ps, settings.GPURates)
	checkHosts(&ps, settings.Hosts)
	checkHostMounts(&ps, settings.HostMounts)
	if output := settings.Limits.Output; output < events.MB {
		ps.Add("limits.output", "%s is too little; give at least 1MB", output)
	}
	if settings.Defaults.Grace == 0 {
		ps.Add("defaults.grace", "the default cannot be 0; give 1ms for next to none")
	}
	if settings.Queue.HalfLife == 0 || settings.Queue.Patience == 0 {
		ps.Add("queue", "neither half_life nor patience can be 0; write them like 1d and 12h")
	}
	timeouts := settings.Timeouts
	if timeouts.Start == 0 {
		ps.Add("timeouts.start", "0 leaves a gang no time to start; write it like 2m")
	}
	if timeouts.Unreachable < events.Duration(time.Second) {
		ps.Add("timeouts.unreachable", "%s is too short for heartbeats; give at least 1s", timeouts.Unreachable)
	}
	if timeouts.Lost < timeouts.Unreachable {
		ps.Add("timeouts.lost", "%s is less than timeouts.unreachable; set it to %s or more", timeouts.Lost, timeouts.Unreachable)
	}
	jobspec.CheckLimits(&ps, settings.Limits)
	return settings, positions.Locate(ps)
}
