package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

func (g *gang) describe() string {
	if g.known.description == "" {
		g.known.description = g.describeAfresh() + g.names.describe()
	}
	return g.known.description
}

func (g *gang) describeAfresh() string {
	pools := make([]string, len(g.pools))
	for i, d := range g.pools {
		pools[i] = d.describe()
		if g.auto && i == len(g.pools)-1 {
			pools[i] = "as many reducers as their bandwidth calls for"
		} else if g.stage {
			pools[i] += " for its stage"
		} else if len(g.pools) > 1 {
			pools[i] += " (" + d.Name + ")"
		}
	}
	if g.spec.Same != "" && g.size > 1 {
		return strings.Join(pools, " plus ") + " within one " + g.spec.Same
	}
	return strings.Join(pools, " plus ")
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
	add(r.MinVRAM.Size > 0, "%s of VRAM"+d.perGPU(), r.MinVRAM)
	add(r.MinCUDA != "", "CUDA %s", r.MinCUDA)
	add(d.cpuMilli(0) > 0 && (r.CPU != nil || len(choices) == 0), "%s", cores(d.cpuMilli(0)))
	add(r.Memory > 0, "%s of memory", r.Memory.Rounded())
	add(r.Disk > 0, "%s of disk", r.Disk.Rounded())
	for _, key := range slices.Sorted(maps.Keys(d.labels)) {
		add(true, "the label %s", key+"="+d.labels[key])
	}
	switch nodes := count(d.Size(), "node"); {
	case len(needs) == 0:
		return nodes
	case d.Size() == 1:
		return nodes + " with " + inWords(needs)
	case len(needs) == 1:
		return nodes + " with " + needs[0] + " each"
	default:
		return nodes + ", each with " + inWords(needs)
	}
}

func (d *demand) perGPU() string {
	if slices.ContainsFunc(d.choices, func(c choice) bool { return c.Devices() > 1 }) {
		return " per GPU"
	}
	return ""
}

// inWords joins items as in: a, b and c.
func inWords(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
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
func (g *gang) reason(d *demand, t *tally, possible bool) events.Reason {
	r, nearest := t.refusal, t.nearest.Name
	var text, unit string
	switch r.code {
	case events.CodeFree:
		text = "could hold a task"
		if possible {
			text = "free"
		}
		if r.need > 0 {
			text, unit = "free, "+tooFewNodes(t), "nodes"
		}
	case events.CodeNodeCount:
		text, unit = "could hold a task, "+tooFewNodes(t), "nodes"
		if d.features == nil {
			text = fmt.Sprintf("would do, but the reservation needs %d", r.need)
		}
	case events.CodeNodeNames:
		text = r.detail
	case events.CodeNotReserved:
		text = "not in the reservation " + g.spec.Reservation
	case events.CodeNotPayer:
		text = fmt.Sprintf("on a backend that team %s may not use (%s)", g.team, backendNames(t.sites))
	case events.CodeObjection:
		text = fmt.Sprintf("on a backend that would refuse the job (%s); %s", backendNames(t.sites), r.detail)
	case events.CodePinned:
		text = fmt.Sprintf("not what %s asks for (%s)", r.detail, d.pins()[r.detail])
	case events.CodeRequires:
		text = "only for a job that names its reservation"
		if r.detail == events.FeaturePreemptible && d.spec.Preemptible {
			text = "only to be had as Spot, which a job with a reservation there does not get"
		} else if r.detail == events.FeaturePreemptible {
			text = "only for a preemptible job"
		} else if r.detail == events.FeatureSpill {
			text = "partly outside the reservation, and so only for a job with spill"
		}
	case events.CodePrice:
		text = fmt.Sprintf("dearer than max_price; the cheapest, %s, costs %s an hour", nearest, events.Price(r.need))
		if r.need == 0 {
			text = fmt.Sprintf("without a known price, so max_price cannot be kept; prices in the settings gives one (%s)", nearest)
		}
	case events.CodeResting:
		text = fmt.Sprintf("not tried again before %s, since %s", events.FormatTime(t.nearest.Backoff.Until), t.nearest.Backoff.Cause)
	case events.CodeReserved:
		text = describeReserved(t)
	case events.CodeBackend:
		text = fmt.Sprintf("on a backend that the job does not name (%s)", backendNames(t.sites))
		if g.stage {
			text = fmt.Sprintf("on a backend where the gang could not follow its stage (%s)", backendNames(t.sites))
		} else if g.job.StagedOn != "" {
			text = fmt.Sprintf("not on %s, where its stage ran", g.job.StagedOn)
		} else if len(g.spec.Backends) == 0 {
			text = fmt.Sprintf("on a paid backend (%s), which a job must name in backends", backendNames(t.sites))
		}
	case events.CodeFeature:
		text = lackedFeature(r.detail)
		if t.nearest.Lacks[r.detail] != "" {
			text += fmt.Sprintf("; on %s: %s", nearest, t.nearest.Lacks[r.detail])
		}
	case events.CodeVolume:
		text = fmt.Sprintf("on a backend that does not have the volume %s (%s)", r.detail, backendNames(t.sites))
		if cause := t.nearest.Lacks[events.FeatureVolume+r.detail]; cause != "" {
			text = fmt.Sprintf("without the volume %s (%s)", r.detail, cause)
		}
	case events.CodeExcluded:
		text = fmt.Sprintf("left out (%s: %s)", nearest, r.detail)
	case events.CodeLabels:
		text = fmt.Sprintf("without the label %s=%s", r.detail, d.labels[r.detail])
	case events.CodeUnreachable:
		text = fmt.Sprintf("silent; %s is %s", nearest, t.nearest.Health)
	case events.CodeSame:
		text = fmt.Sprintf("without the label %s, which same needs", d.same)
	case events.CodeDrained:
		text = fmt.Sprintf("drained (%s)", strings.TrimSuffix(nearest+": "+t.nearest.DrainReason, ": "))
	case events.CodeCeiling, events.CodeQuota:
		text = "suitable, but " + g.ledger.describe(g.job, r.detail, r.code)
	case events.CodeHeldForOther:
		text = fmt.Sprintf("free, but held for a job ahead (team %s)", r.detail)
		if window := time.Duration(r.have).Truncate(time.Second); window > 0 {
			text += fmt.Sprintf("; only a job that ends within %s may pass", events.Duration(window))
		}
	case events.CodeOfferLimit:
		text = fmt.Sprintf("at the limit; %s allows %s at once", nearest, count(t.nearest.Limit, "machine"))
		if terms := t.nearest.Terms; terms.Uniform || terms.Quota != nil || terms.Taken > 0 {
			text = fmt.Sprintf("at the limit; needs %s, and the nearest, %s, has %d to give", count(int(r.need), "machine"), nearest, r.have)
		}
	case events.CodeGPUProbe:
		text = fmt.Sprintf("GPUs could not be read; on %s: %s", nearest, room{Site: t.nearest}.unreadable())
	case events.CodeGPUModel:
		text = d.otherModels(t.sites)
	case events.CodeGPUKind:
		text = noWholeCard(t.sites)
	case events.CodeVRAM:
		text, unit = fmt.Sprintf("too little VRAM; needs %s, and the nearest, %s, has %s", d.Resources.MinVRAM.String()+d.perGPU(), nearest, d.vramOn(t)), "bytes"
	case events.CodeGPUCount:
		text, unit = fmt.Sprintf("too few GPUs; needs %d on one node, and the nearest, %s, has %s", r.need, nearest, suitableOn(t)), "gpus"
	case events.CodeGPUFault, events.CodeGPUsOutside, events.CodeGPUsBusy:
		what := map[events.Code]string{
			events.CodeGPUFault: "GPUs faulty", events.CodeGPUsOutside: "GPUs busy outside berth", events.CodeGPUsBusy: "GPUs busy",
		}[r.code]
		text, unit = fmt.Sprintf("%s; needs %d, and the nearest, %s, has %d free", what, r.need, nearest, r.have), "gpus"
		if len(d.choices) == 1 && d.choices[0].Count == 0 {
			text = fmt.Sprintf("%s; needs %s, and none has that much free", what, d.choices[0].describe())
		}
		if at := slices.IndexFunc(t.nearest.GPUs, func(gpu events.GPU) bool { return gpu.Quarantine != "" }); at >= 0 && r.code == events.CodeGPUFault {
			text += fmt.Sprintf(" (%s is quarantined: %s)", t.nearest.GPUs[at].ID, t.nearest.GPUs[at].Quarantine)
		}
	case events.CodeCUDA:
		text = fmt.Sprintf("CUDA too old; needs %s, and the nearest, %s, has %s", d.Resources.MinCUDA, nearest, cmp.Or(t.nearest.CUDA, "no known version"))
	case events.CodeCPU, events.CodeCPUBusy:
		text, unit = shortage(t, "CPU", r.code == events.CodeCPUBusy, cores), "millicores"
		if d.Resources.CPU == nil && len(d.choices) > 0 {
			text += " (without cpu, a job books one core per GPU)"
		}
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

func describeReserved(t *tally) string {
	booked := t.refusal.reservation
	whose := fmt.Sprintf("%s (team %s)", booked.Name, booked.Team)
	if t.refusal.detail != "" {
		text := "reserved for " + whose + " until " + events.FormatTime(booked.End)
		if booked.Spec.LendIdle {
			text += "; preemptible jobs may borrow what it leaves idle"
		}
		return text
	}
	text := fmt.Sprintf("reserved before the job would end; %s goes to %s at %s", t.nearest.Name, whose, events.FormatTime(booked.Start))
	if window := time.Duration(t.refusal.have).Truncate(time.Second); window > 0 {
		text += fmt.Sprintf(", so it takes a job with a time limit within %s, or a preemptible one", events.Duration(window))
	}
	return text
}

// tooFewNodes gives the room too where it is not one task a site, as on an offer.
func tooFewNodes(t *tally) string {
	text := fmt.Sprintf("but the job needs %d at once", t.refusal.need)
	if int(t.refusal.have) != len(t.sites) || t.nearest.IsOffer {
		text += fmt.Sprintf(" and there is room for %d", t.refusal.have)
	}
	return text
}

func backendNames(sites []*state.Site) string {
	names := map[string]bool{}
	for _, site := range sites {
		names[site.Backend] = true
	}
	return strings.Join(sortedKeys(names), ", ")
}

func lackedFeature(feature string) string {
	switch feature {
	case events.FeatureProcess:
		return "cannot run a command without an image"
	case events.FeatureImage:
		return "cannot run images"
	case events.FeatureReducers:
		return "bring no reduction server; give reducers a count and a command, like {count: 2, command: ./reduce}"
	case events.FeatureSignals:
		return "cannot deliver the signal of warn"
	case events.FeatureImageGPU:
		return "cannot give GPUs to a container"
	}
	return "cannot honour " + feature
}

// suitableOn counts the nearest node's devices, and owns up to those that do not count.
func suitableOn(t *tally) string {
	if have := int(t.refusal.have); have < len(t.nearest.GPUs) {
		return fmt.Sprintf("%d that would do (its devices: %s)", have, deviceNames([]*state.Site{t.nearest}, anyDevice))
	}
	return fmt.Sprintf("%d %s", t.refusal.have, t.refusal.detail)
}

func noWholeCard(sites []*state.Site) string {
	text := "no whole card to hand out, only " + deviceNames(sites, func(gpu events.GPU) bool { return gpu.Kind != events.KindCard })
	if deviceNames(sites, askedByName) != "" {
		text += "; slices, vGPUs and slots must be asked for by name"
	}
	return text
}

func askedByName(gpu events.GPU) bool { return gpu.Profile != "" || gpu.Kind == events.KindSlot }

func anyDevice(events.GPU) bool { return true }

func shortage(t *tally, what string, busy bool, format func(int64) string) string {
	need, have := format(t.refusal.need), format(t.refusal.have)
	if need == have {
		have = "slightly less"
	}
	if busy {
		return fmt.Sprintf("%s booked; needs %s, and the nearest, %s, has %s free", what, need, t.nearest.Name, have)
	}
	return fmt.Sprintf("too little %s; needs %s, and the nearest, %s, has %s", what, need, t.nearest.Name, have)
}

// vramOn shows the card that misses by least, with both its sold and its measured size.
func (d *demand) vramOn(t *tally) string {
	r := room{Site: t.nearest}
	best := &r.GPUs[t.refusal.device]
	switch {
	case best.Kind == events.KindSlot:
		return "time-sliced slots, which promise none"
	case best.Unified:
		return size(t.refusal.have) + " of unified memory"
	case best.MemoryGiB == 0:
		return "an unknown amount (" + best.Model + ")"
	case t.refusal.have != d.vram(r, best):
		return fmt.Sprintf("%s in that share of one %s", size(t.refusal.have), best.Model)
	case best.VRAMMiB == 0 && d.Resources.MinVRAM.Measured:
		return fmt.Sprintf("%dGB (%s, not measured, so counted as %dMB)", best.MemoryGiB, best.Model, t.refusal.have/int64(events.MB))
	case best.VRAMMiB == 0:
		return fmt.Sprintf("%dGB (%s, not measured)", best.MemoryGiB, best.Model)
	}
	text := fmt.Sprintf("%dGB (%s, %d MiB measured)", best.MemoryGiB, best.Model, best.VRAMMiB)
	if slices.ContainsFunc(r.GPUs, func(gpu events.GPU) bool {
		return gpu.Model == best.Model && gpu.Kind == best.Kind && gpu.Profile == best.Profile && gpu.MemoryGiB > best.MemoryGiB
	}) {
		text = "larger GPUs, but would also have to use one with " + text
	}
	return text
}

func (d *demand) otherModels(sites []*state.Site) string {
	models := modelsOf(sites)
	if len(models) == 0 {
		return "no GPUs"
	}
	text := "other model (" + deviceNames(sites, anyDevice) + ")"
	for _, c := range d.choices {
		if near := document.Nearest(c.named.Model, models); !c.named.Known && near != "" && near != c.named.Model {
			return fmt.Sprintf("%s; %s is not a model that berth knows, so did you mean %s?", text, c.named.Model, near)
		}
	}
	return text
}

// deviceNames lists the devices that pass a test, as a spec would name them.
func deviceNames(sites []*state.Site, wanted func(events.GPU) bool) string {
	const most = 8
	seen, names := map[events.GPU]bool{}, map[string]bool{}
	for _, site := range sites {
		for _, gpu := range site.GPUs {
			// Spelling is slow, and a fleet has thousands of devices but few sorts.
			sort := events.GPU{Name: gpu.Name, Kind: gpu.Kind, Model: gpu.Model, MemoryGiB: gpu.MemoryGiB, Profile: gpu.Profile}
			if wanted(gpu) && !seen[sort] {
				seen[sort], names[deviceName(sort)] = true, true
			}
		}
	}
	sorted := sortedKeys(names)
	if len(sorted) > most {
		sorted = append(sorted[:most], fmt.Sprintf("and %d more", len(sorted)-most))
	}
	return strings.Join(sorted, ", ")
}

func deviceName(gpu events.GPU) string {
	switch {
	case gpu.Model == "":
		return "unreadable card"
	case gpumodel.Identify(gpumodel.SourceUser, gpu.Name).Model == "":
		return "unnamed card"
	case gpu.Kind == events.KindDisplay:
		return gpu.Spelling() + " for display"
	case gpu.Kind == events.KindPartitioned:
		return gpu.Spelling() + " in MIG mode"
	case gpu.Kind == events.KindVGPU && gpu.Profile == "":
		return gpu.Spelling() + " as a vGPU"
	}
	return gpu.Spelling()
}
