package slurm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// machine is a node in one partition.
type machine struct {
	*events.NodeStatus
	partition string
	limit     events.Duration
}

// listMachines is by partition, with the default one first.
func (c *command) listMachines(ctx context.Context, q events.NodesQuery) (machines []machine, _ error) {
	berth, err := c.connect()
	if err != nil {
		return nil, err
	}
	nodes, err := berth.FindNodes(ctx, q)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b events.NodeStatus) int { return compareNaturally(a.Name, b.Name) })
	names, err := berth.SlurmNames(ctx)
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(names.Partitions)),
		func(name string) bool { return name == defaultPartition })
	for _, name := range append([]string{defaultPartition}, others...) {
		for i := range nodes {
			if preset := names.Partitions[name]; isIn(&nodes[i], preset) {
				machines = append(machines, machine{&nodes[i], name, preset.Time})
			}
		}
	}
	return machines, err
}

func isIn(node *events.NodeStatus, preset events.Preset) bool {
	for key, value := range preset.NodeLabels {
		if node.Labels[key] != value {
			return false
		}
	}
	isOnNode := func(choice events.GPUChoice) bool {
		model := gpumodel.Identify(gpumodel.SourceUser, choice.Model).Model
		isOfModel := func(gpu events.GPUStatus) bool { return model == "" || gpumodel.Satisfies(gpu.Model, model) }
		return slices.ContainsFunc(node.GPUs, isOfModel)
	}
	return (preset.NodeNames == nil || slices.Contains(preset.NodeNames, node.Name)) &&
		!slices.Contains(preset.ExcludeNodes, node.Name) &&
		(preset.Resources.GPU == nil || slices.ContainsFunc(preset.Resources.GPU, isOnNode))
}

// state returns the long form and the short.
func (m machine) state() (long, short string) {
	switch {
	case m.State != events.Ready:
		return "down*", "down*"
	case m.Drained && m.Tasks > 0:
		return "draining", "drng"
	case m.Drained:
		return "drained", "drain"
	case m.Tasks == 0:
		return "idle", "idle"
	case m.Booked.CPUMilli >= m.CPUMilli:
		return "allocated", "alloc"
	}
	return "mixed", "mix"
}

func (m machine) isInService() bool { return m.State == events.Ready && !m.Drained }
func (m machine) cores() int        { return coresOf(*m.NodeStatus) }
func (m machine) usedCores() int    { return min(m.cores(), divideUp(int(m.Booked.CPUMilli), 1000)) }

// gres lists the GPUs by type, or only those that jobs have.
func (m machine) gres(onlyUsed bool) string {
	counts := map[string]int{}
	for _, gpu := range m.GPUs {
		kind := strings.ToLower(gpu.Spelling())
		counts[kind] += 0
		if !onlyUsed || gpu.State == events.GPUUsed || gpu.State == events.GPUPartlyUsed {
			counts[kind]++
		}
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprintf("gpu:%s:%d", kind, counts[kind]))
	}
	return orNull(strings.Join(kinds, ","))
}

// features has the labels as --constraint takes them.
func (m machine) features() string {
	var features []string
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		features = append(features, strings.TrimSuffix(key+"="+m.Labels[key], "=true"))
	}
	return orNull(strings.Join(features, ","))
}

func (m machine) reason() string {
	if m.State != events.Ready {
		return "Not responding"
	}
	return cmp.Or(m.DrainReason, "none")
}

func megabytes(bytes int64) string { return fmt.Sprint(bytes / int64(events.MB)) }
