package view

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// briefNodes gives once what nodes have in common.
type briefNodes struct {
	positions map[string]int // in the page's Nodes, by key
	key       []byte         // a buffer
}

// add returns what the node adds to the page's weight, in bytes.
func (b *briefNodes) add(page *events.NodesPage, site *state.Site, gpus []events.GPUStatus, now time.Time) int {
	const rowBytes = 160
	bytes := rowBytes + len(site.Name) + len(site.Address)
	drained, reason := drainOf(site, now)
	b.key = strconv.AppendInt(b.key[:0], site.CPUMilli, 10)
	b.key = appendKey(append(b.key, ' '), string(site.Health), strconv.FormatBool(drained), reason)
	for i := range gpus {
		gpu := &gpus[i]
		b.key = appendKey(b.key, gpu.Name, string(gpu.Kind), gpu.Model, strconv.Itoa(gpu.MemoryGiB), string(gpu.State))
	}
	for _, label := range slices.Sorted(maps.Keys(site.Labels)) {
		b.key = appendKey(b.key, label, site.Labels[label])
	}
	like, known := b.positions[string(b.key)]
	if !known {
		like = len(page.Nodes)
		b.positions[string(b.key)] = like
		node := events.NodeStatus{State: site.Health, Drained: drained, DrainReason: reason, GPUs: []events.GPUStatus{}}
		node.CPUMilli, node.Labels = site.CPUMilli, site.Labels
		for _, gpu := range gpus {
			kind := events.GPU{Name: gpu.Name, Kind: gpu.Kind, Model: gpu.Model, MemoryGiB: gpu.MemoryGiB}
			node.GPUs = append(node.GPUs, events.GPUStatus{GPU: kind, State: gpu.State, Jobs: []string{}})
		}
		page.Nodes = append(page.Nodes, node)
		bytes += bytesOfNode(len(gpus))
	}
	page.Rows = append(page.Rows, events.NodeRow{
		Name: site.Name, Address: site.Address, MemoryBytes: site.MemoryBytes, DiskBytes: site.DiskBytes,
		Booked: site.Use.Booking, Tasks: site.Use.Tasks, Like: like,
	})
	return bytes
}
