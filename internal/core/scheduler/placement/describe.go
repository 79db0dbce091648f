package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/core/scheduler/internal/words"
	"github.com/berth/berth/pkg/events"
)

// String says what the gang needs, as in: 2 nodes with 8 H100 each.
func (g *Gang) String() string {
	if g.cached.description == "" {
		g.cached.description = g.describePools() + g.names.describe()
	}
	return g.cached.description
}

func (g *Gang) describePools() string {
	pools := make([]string, len(g.Pools))
	for i, pool := range g.Pools {
		pools[i] = pool.describe()
		switch {
		case g.AutoReducers && i == len(g.Pools)-1:
			pools[i] = "as many reducers as their bandwidth calls for"
		case g.IsStage:
			pools[i] += " for its stage"
		case len(g.Pools) > 1:
			pools[i] += " (" + pool.Name + ")"
		}
	}
	text := strings.Join(pools, " plus ")
	if g.Spec.Same != "" && g.Size > 1 {
		text += " within one " + g.Spec.Same
	}
	return text
}

func (p *Pool) describe() string {
	nodes, needs := words.Count(p.Size(), "node"), p.listNeeds()
	switch {
	case len(needs) == 0:
		return nodes
	case p.Size() == 1:
		return nodes + " with " + words.And(needs)
	case len(needs) == 1:
		return nodes + " with " + needs[0] + " each"
	}
	return nodes + ", each with " + words.And(needs)
}

func (p *Pool) listNeeds() (needs []string) {
	r := p.Resources
	if p.HasGPUs() {
		needs = append(needs, p.DescribeGPUs())
	}
	if r.MinVRAM.Size > 0 {
		needs = append(needs, r.MinVRAM.String()+" of VRAM"+p.PerGPU())
	}
	if r.MinCUDA != "" {
		needs = append(needs, fmt.Sprintf("CUDA %s", r.MinCUDA))
	}
	if p.cpuMilli(0) > 0 && (r.CPU != nil || !p.HasGPUs()) {
		needs = append(needs, words.Cores(p.cpuMilli(0)))
	}
	if r.Memory > 0 {
		needs = append(needs, r.Memory.Rounded()+" of memory")
	}
	if r.Disk > 0 {
		needs = append(needs, r.Disk.Rounded()+" of disk")
	}
	for _, key := range slices.Sorted(maps.Keys(p.spec.NodeLabels)) {
		needs = append(needs, "the label "+key+"="+p.spec.NodeLabels[key])
	}
	return needs
}

// DescribeGPUs says which GPUs one task needs, as in: 4 H100 or 8 A100.
func (p *Pool) DescribeGPUs() string {
	choices := make([]string, len(p.choices))
	for i, c := range p.choices {
		switch {
		case c.Shared:
			choices[i] = "a share of one " + cmp.Or(c.Model, "GPU")
		case c.Milli > 0:
			choices[i] = fmt.Sprintf("%s of one %s", events.GPUChoice{Milli: c.Milli}, cmp.Or(c.Model, "GPU"))
		case c.Model == "":
			choices[i] = words.Count(c.Count, "GPU")
		default:
			choices[i] = fmt.Sprintf("%d %s", c.Count, c.Model)
		}
	}
	return strings.Join(choices, " or ")
}

// PerGPU is the words that follow an amount of VRAM, if a task may get several GPUs.
func (p *Pool) PerGPU() string {
	if slices.ContainsFunc(p.choices, func(c choice) bool { return c.Devices() > 1 }) {
		return " per GPU"
	}
	return ""
}
