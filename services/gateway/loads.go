package gateway

import (
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// loadLasts is how long a reading counts as current. An agent with a slow driver reads seldom.
	loadLasts = 2 * time.Minute
	// largestLoad is far above what a host with 16 cards sends.
	largestLoad = 32 << 10
)

// loads keeps each agent's newest reading of its GPUs. Samples stay out of the log, so every gateway listens for itself.
type loads struct {
	mu      sync.Mutex
	byAgent map[string]reading
	sweptAt time.Time
}

// reading stays as it came, since most are replaced before anyone asks.
type reading struct {
	data []byte
	at   time.Time
}

func (l *loads) take(message *nats.Msg) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.byAgent == nil {
		l.byAgent = map[string]reading{}
	}
	if len(message.Data) <= largestLoad {
		l.byAgent[wire.AgentOf(message.Subject)] = reading{message.Data, now}
	}
	if now.Sub(l.sweptAt) > loadLasts {
		maps.DeleteFunc(l.byAgent, func(_ string, r reading) bool { return now.Sub(r.at) > loadLasts })
		l.sweptAt = now
	}
}

// of returns the loads that are known on a node, by GPU ID. It is a view.Loads.
func (l *loads) of(site *state.Site) map[string]*events.GPULoad {
	l.mu.Lock()
	newest := l.byAgent[site.Agent]
	l.mu.Unlock()
	var load wire.Load
	if time.Since(newest.at) > loadLasts || json.Unmarshal(newest.data, &load) != nil || load.Node != site.Name {
		return nil
	}
	byID, at := map[string]*events.GPULoad{}, newest.at.UTC().Truncate(time.Millisecond)
	for _, gpu := range load.GPUs {
		byID[gpu.ID] = &events.GPULoad{Percent: min(max(gpu.Percent, 0), 100), MemoryUsedMiB: gpu.MemoryUsedMiB, At: at}
		if gpu.Percent < events.IdlePercent {
			byID[gpu.ID].IdleSince = new(at.Add(-gpu.IdleFor).Truncate(time.Second))
		}
	}
	return byID
}
