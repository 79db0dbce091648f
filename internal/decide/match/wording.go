package match

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/spec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (g *gang) describe() string {
	pools := make([]string, len(g.pools))
	for i, d := range g.pools {
		pools[i] = d.describe()
		if len(g.pools) > 1 {
			pools[i] += " (" + d.Name + ")"
		}
	}
	return strings.Join(pools, " and ")
}

func (d *demand) describe() string {
	var needs, choices []string
	add := func(wanted bool, format string, value any) {
		if wanted {
			needs = append(needs, fmt.Sprintf(format, value))
		}
	}
	for _, c := range d.choices {
		choices = append(choices, c.describe())
	}
	r := d.Resources
	add(len(choices) > 0, "%s", strings.Join(choices, " or "))
	add(r.MinVRAM.Size > 0, "%s of VRAM per GPU", r.MinVRAM)
	add(r.MinCUDA != "", "CUDA %s", r.MinCUDA)
	add(r.CPU != nil || len(choices) == 0, "%s", cores(d.cpuMilli(0)))
	add(r.Memory > 0, "%s of memory", r.Memory.Rounded())
	add(r.Disk > 0, "%s of disk", r.Disk.Rounded())
	for _, key := range slices.Sorted(maps.Keys(d.labels)) {
		add(true, "label %s", key+"="+d.labels[key])
	}
	text := count(d.Size(), "node") + " with " + strings.Join(needs, ", ")
	if d.Size() > 1 {
		text += " each"
	}
	return text
}

func (c choice) describe() string {
	switch {
	case c.Shared:
		return "a share of one " + cmp.Or(c.Model, "GPU")
	case c.Milli > 0:
		return fmt.Sprintf("%s of one %s", events.GPUChoice{Milli: c.Milli}, cmp.Or(c.Model, "GPU"))
	case c.Model == "":
		return count(c.Count, "GPU")
	}
	return fmt.Sprintf("%d %s", c.Count, c.Model)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func cores(milli int64) string {
	if events.Cores(milli) == events.Core {
		return "1 core"
	}
	return events.Cores(milli).String() + " cores"
}

func size(bytes int64) string { return events.Size(bytes).Rounded() }

// reason puts a tally into words and numbers.
func (d *demand) reason(t *tally, possible bool) events.Reason {
	r, nearest := t.refusal, t.nearest.Name
	var text, unit string
	switch r.code {
	case events.CodeFree:
		text = "could hold a task"
		if possible {
			text = "free"
		}
		if r.need > 0 {
			text, unit = fmt.Sprintf("free, but it needs %d at once", r.need), "nodes"
		}
	case events.CodeNodeCount:
		text, unit = fmt.Sprintf("could hold a task, but it needs %d at once", r.need), "nodes"
	case events.CodeBackend:
		text = fmt.Sprintf("on a backend that the job does not name (%s)", t.nearest.Backend)
	case events.CodeFeature:
		text = "cannot honour " + r.detail
	case events.CodeLabels:
		text = fmt.Sprintf("without the label %s=%s", r.detail, d.labels[r.detail])
	case events.CodeUnreachable:
		text = fmt.Sprintf("silent; %s is %s", nearest, t.nearest.Health)
	case events.CodeOfferLimit:
		text = fmt.Sprintf("at the limit; all %d of %s are in use", t.nearest.Limit, nearest)
	case events.CodeGPUProbe:
		text = fmt.Sprintf("GPUs could not be read; on %s: %s", nearest, t.nearest.ProbeError)
	case events.CodeGPUModel:
		text = d.otherModels(t.sites)
	case events.CodeGPUKind:
		text = fmt.Sprintf("no whole card, only %s; slices, vGPUs and slots must be asked for by name", deviceNames(t.sites))
	case events.CodeVRAM:
		text, unit = fmt.Sprintf("too little VRAM; needs %s per GPU, and the nearest, %s, has %s", d.Resources.MinVRAM, nearest, d.vramOn(t)), "bytes"
	case events.CodeGPUCount:
		text, unit = fmt.Sprintf("too few GPUs; needs %d on one node, and the nearest, %s, has %d %s", r.need, nearest, r.have, r.detail), "gpus"
	case events.CodeGPUFault, events.CodeGPUsOutside, events.CodeGPUsBusy:
		cause := map[events.Code]string{
			events.CodeGPUFault: "GPUs faulty", events.CodeGPUsOutside: "GPUs busy outside berth", events.CodeGPUsBusy: "GPUs busy",
		}[r.code]
		text, unit = fmt.Sprintf("%s; needs %d, and the nearest, %s, has %d free", cause, r.need, nearest, r.have), "gpus"
	case events.CodeCUDA:
		text = fmt.Sprintf("CUDA too old; needs %s, and the nearest, %s, has %s", d.Resources.MinCUDA, nearest, cmp.Or(t.nearest.CUDA, "no known version"))
	case events.CodeCPU, events.CodeCPUBusy:
		text, unit = shortage(t, "CPU", r.code == events.CodeCPUBusy, cores), "millicores"
	case events.CodeMemory, events.CodeMemoryBusy:
		text, unit = shortage(t, "memory", r.code == events.CodeMemoryBusy, size), "bytes"
		if r.need > int64(d.Resources.Memory) {
			text += " (its memory is unified, so min_vram and memory both come out of it)"
		}
	case events.CodeDisk, events.CodeDiskBusy:
		text, unit = shortage(t, "disk", r.code == events.CodeDiskBusy, size), "bytes"
	}
	noun := "node"
	if !slices.ContainsFunc(t.sites, func(site *state.Site) bool { return !site.IsOffer }) {
		noun = "offer"
	}
	reason := events.Reason{Code: r.code, Message: count(len(t.sites), noun) + ": " + text, Pool: d.Name, Nodes: len(t.sites), Node: nearest}
	if unit != "" {
		reason.Need, reason.Have, reason.Unit = r.need, r.have, unit
	}
	return reason
}

func shortage(t *tally, what string, busy bool, format func(int64) string) string {
	need, have := format(t.refusal.need), format(t.refusal.have)
	if busy {
		return fmt.Sprintf("%s booked; needs %s, and the nearest, %s, has %s free", what, need, t.nearest.Name, have)
	}
	return fmt.Sprintf("too little %s; needs %s, and the nearest, %s, has %s", what, need, t.nearest.Name, have)
}

// vramOn shows the card that misses by least, with both its sold and its measured size.
func (d *demand) vramOn(t *tally) string {
	var best *events.GPU
	r := room{Site: t.nearest}
	for i := range r.GPUs {
		gpu := &r.GPUs[i]
		if gpu.Model == t.refusal.detail && (best == nil || d.vram(r, gpu) == t.refusal.have) {
			best = gpu
		}
	}
	switch {
	case best.Kind == events.KindSlot:
		return "time-sliced slots, which promise none"
	case best.Unified:
		return size(t.refusal.have) + " of unified memory"
	case best.MemoryGiB == 0:
		return best.Model + " of unknown size"
	case t.refusal.have != d.vram(r, best):
		return fmt.Sprintf("%s in that share of its %s", size(t.refusal.have), best.Model)
	case best.VRAMMiB == 0:
		return fmt.Sprintf("%s with %dGB (not measured)", best.Model, best.MemoryGiB)
	}
	return fmt.Sprintf("%s with %dGB (%d MiB measured)", best.Model, best.MemoryGiB, best.VRAMMiB)
}

func (d *demand) otherModels(sites []*state.Site) string {
	models := modelsOf(sites)
	if len(models) == 0 {
		return "no GPUs"
	}
	text := "other model (" + deviceNames(sites) + ")"
	for _, c := range d.choices {
		if near := spec.Nearest(c.named.Model, models); !c.named.Known && near != "" && near != c.named.Model {
			return fmt.Sprintf("%s; %s is not a model that berth knows, so did you mean %s?", text, c.named.Model, near)
		}
	}
	return text
}

func deviceNames(sites []*state.Site) string {
	const most = 8
	names := map[string]bool{}
	for _, site := range sites {
		for _, gpu := range site.GPUs {
			name := gpu.Spelling()
			if gpu.Kind == events.KindDisplay || gpu.Kind == events.KindPartitioned || (gpu.Kind == events.KindVGPU && gpu.Profile == "") {
				name += " (" + string(gpu.Kind) + ")"
			}
			names[name] = true
		}
	}
	sorted := sortedKeys(names)
	if len(sorted) > most {
		sorted = append(sorted[:most], fmt.Sprintf("and %d more", len(sorted)-most))
	}
	return strings.Join(sorted, ", ")
}
