package api

import (
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

const (
	// loadLasts is how long a reading counts as current. An agent with a slow driver reads seldom.
	loadLasts = 2 * time.Minute
	// largestLoad is far above what a host with 16 cards sends.
	largestLoad = 32 << 10
)

// Loads keeps each agent's newest reading of its GPUs.
// Samples stay out of the log, so every gateway listens for itself.
type Loads struct {
	mu      sync.Mutex
	byAgent map[string]reading
	sweptAt time.Time
}

// reading is decoded as it comes, since those who ask for it hold the fold up meanwhile.
type reading struct {
	node string
	gpus map[string]*events.GPULoad
	at   time.Time
}

func readingOf(load wire.Load, now time.Time) reading {
	gpus := map[string]*events.GPULoad{}
	at := now.UTC().Truncate(time.Millisecond)
	for _, gpu := range load.GPUs {
		gpus[gpu.ID] = &events.GPULoad{Percent: min(max(gpu.Percent, 0), 100), MemoryUsedMiB: gpu.MemoryUsedMiB, At: at}
		if gpu.Percent < events.IdlePercent {
			gpus[gpu.ID].IdleSince = new(at.Add(-gpu.IdleFor).Truncate(time.Second))
		}
	}
	return reading{load.Node, gpus, now}
}

// Take keeps the reading in an agent's message.
func (l *Loads) Take(message *nats.Msg) {
	var load wire.Load
	if len(message.Data) > largestLoad || json.Unmarshal(message.Data, &load) != nil {
		return
	}
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byAgent == nil {
		l.byAgent = map[string]reading{}
	}
	l.byAgent[wire.AgentOf(message.Subject)] = readingOf(load, now)
	if now.Sub(l.sweptAt) > loadLasts {
		maps.DeleteFunc(l.byAgent, func(_ string, r reading) bool { return now.Sub(r.at) > loadLasts })
		l.sweptAt = now
	}
}

// Of returns the loads that are known on a node, by GPU ID. It is a view.Loads.
func (l *Loads) Of(site *state.Site) map[string]*events.GPULoad {
	l.mu.Lock()
	defer l.mu.Unlock()
	newest := l.byAgent[site.Agent]
	if newest.node == site.Name && time.Since(newest.at) <= loadLasts {
		return newest.gpus
	}
	return nil
}
