package scheduler

import (
	"cmp"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// deviceStage is how far a device gets towards being usable.
type deviceStage int

const (
	nameless deviceStage = iota // too broken to say what it is
	otherModel
	otherKind
	tooSmall
	faulty
	busyOutside
	busy
	usable
)

// stage also returns the thousandths of the device that the task would take.
func (d *demand) stage(f *fit, c *choice, at int) (deviceStage, int) {
	gpu := &f.room.GPUs[at]
	switch {
	case gpu.Model == "":
		return nameless, 0
	case gpu.Model != f.model:
		return otherModel, 0
	case gpu.Kind != c.kind:
		return otherKind, 0
	case gpu.Profile != cmp.Or(c.named.MIGProfile, c.named.VGPUProfile) && c.kind != events.KindCard:
		return otherModel, 0
	case c.named.MemoryGiB != 0 && gpu.MemoryGiB != c.named.MemoryGiB:
		return otherModel, 0
	}
	milli := cmp.Or(c.Milli, events.WholeGPU)
	if f.room.WholeGPUs {
		milli = events.WholeGPU
	}
	if need := int64(d.Resources.MinVRAM.Size); need > 0 {
		have := d.vram(f.room, gpu)
		if have*int64(milli)/events.WholeGPU < need {
			return tooSmall, milli
		}
		if c.Shared && !f.room.WholeGPUs {
			milli = int((need*events.WholeGPU + have - 1) / have)
		}
	}
	switch {
	case gpu.Unwell() && !f.room.ideal:
		return faulty, milli
	case f.room.bookedMilli(at)+milli > events.WholeGPU:
		return busy, milli
	case gpu.Busy && !f.room.ideal:
		return busyOutside, milli
	}
	return usable, milli
}

// takes is the thousandths that a fit would take of a device, or 0 if it cannot have that one.
func (d *demand) takes(f *fit, at int) int {
	if f.footprint != nil {
		return f.footprint.take(&f.room, at)
	} else if stage, milli := d.stage(f, &d.choices[f.choice], at); stage == usable {
		return milli
	}
	return 0
}

func (r *room) bookedMilli(at int) int {
	if len(r.use.Milli) == 0 {
		return 0
	}
	return r.use.Milli[at]
}

// leastMeasuredPercent is below what any card measures of the size that it is sold as.
// It stands in where only the sold size is known.
const leastMeasuredPercent = 93

// vram is the device's size in bytes by the measure that min_vram uses, or 0 if it promises none.
func (d *demand) vram(r room, gpu *events.GPU) int64 {
	sold := int64(gpu.MemoryGiB) * int64(events.GB)
	switch {
	case gpu.Kind == events.KindSlot:
		return 0
	case gpu.Unified:
		return r.MemoryBytes
	case !d.Resources.MinVRAM.Measured:
		return sold
	case gpu.VRAMMiB == 0:
		return sold / 100 * leastMeasuredPercent
	}
	return gpu.VRAMMiB * int64(events.MB)
}

func (d *demand) checkGPUs(f *fit, c *choice) refusal {
	var reached [usable + 1]int64 // how many devices stop at each stage
	var largestTooSmall, unifiedBytes int64
	var nearestDevice int
	need := int64(c.Devices())
	for at := range f.room.GPUs {
		stage, milli := d.stage(f, c, at)
		reached[stage]++
		if stage == tooSmall {
			if have := d.vram(f.room, &f.room.GPUs[at]) * int64(milli) / events.WholeGPU; have >= largestTooSmall {
				largestTooSmall, nearestDevice = have, at
			}
		} else if stage == usable && reached[usable] <= need {
			f.milli, f.sort = f.milli+milli, f.room.DeviceTypes[at]
			if f.room.GPUs[at].Unified {
				unifiedBytes += int64(d.Resources.MinVRAM.Size)
			}
		}
	}
	free := reached[usable]
	suitable := free + reached[busy] + reached[busyOutside] + reached[faulty]
	if suitable > 0 && c.kind == events.KindCard {
		// A card that cannot give its name is most likely one more of the same.
		suitable += reached[nameless]
		if f.room.ideal {
			free += reached[nameless]
		}
	}
	refused := refusal{need: need, have: free, detail: f.model, device: nearestDevice}
	switch {
	case free >= need:
		return d.checkHost(f, int(need), unifiedBytes)
	case free+reached[busy] >= need:
		refused.code = events.CodeGPUsBusy
	case free+reached[busy]+reached[busyOutside] >= need:
		refused.code = events.CodeGPUsOutside
	case suitable >= need:
		refused.code = events.CodeGPUFault
	case reached[tooSmall] > 0 && (suitable == 0 || suitable+reached[tooSmall] >= need):
		refused.code, refused.need, refused.have = events.CodeVRAM, int64(d.Resources.MinVRAM.Size), largestTooSmall
	case suitable > 0:
		refused.code, refused.have = events.CodeGPUCount, suitable
	case reached[otherKind] > 0 && c.kind == events.KindCard && !hasCard(f.room.GPUs, f.model):
		refused.code = events.CodeGPUKind
	default:
		return refusal{code: events.CodeGPUModel}
	}
	return refused
}

func hasCard(gpus []events.GPU, model string) bool {
	return slices.ContainsFunc(gpus, func(gpu events.GPU) bool { return gpu.Model == model && gpu.Kind == events.KindCard })
}

// task turns a fit into a task with its devices.
func (d *demand) task(f fit) events.Task {
	task := events.Task{Pool: d.Name, Role: d.Role, Address: f.room.Address, Simulated: f.room.Simulated, GPUs: []events.TaskGPU{}, Booked: f.booked}
	if f.room.IsOffer {
		task.Offer = f.room.Name
	} else {
		task.Node = f.room.Name
	}
	if len(d.choices) == 0 {
		return task
	}
	for _, at := range d.pick(&f, make([]int, 0, usualGPUs)) {
		task.GPUs = append(task.GPUs, events.TaskGPU{ID: f.room.GPUs[at].ID, Model: f.model, Milli: d.takes(&f, at)})
	}
	return task
}

// usualGPUs is the size of a buffer for a node's devices that will seldom have to grow.
const usualGPUs = 16

// usable lists in an empty buffer the devices that a fit can choose from: the fullest first, so
// that shares stay together, and then the smallest.
func (d *demand) usable(f *fit, devices []int) []int {
	r := &f.room
	before := func(a, b int) bool {
		switch {
		case r.bookedMilli(a) != r.bookedMilli(b):
			return r.bookedMilli(a) > r.bookedMilli(b)
		case r.Use.Milli[a] != r.Use.Milli[b]:
			// A hold counts on the devices that it waits for in any case, and leaves the idle ones to others.
			return r.Use.Milli[a] > r.Use.Milli[b]
		}
		return r.DeviceTypes[a] != r.DeviceTypes[b] && r.GPUs[a].MemoryGiB < r.GPUs[b].MemoryGiB
	}
	for at := range r.GPUs {
		if d.takes(f, at) > 0 {
			devices = append(devices, at)
			for i := len(devices) - 1; i > 0 && before(at, devices[i-1]); i-- {
				devices[i], devices[i-1] = devices[i-1], at
			}
		}
	}
	return devices
}

// pick returns the devices of a fit in order, in an empty buffer.
func (d *demand) pick(f *fit, buffer []int) []int {
	if len(d.choices) == 0 {
		return nil
	}
	if f.device > 0 {
		return append(buffer, f.device-1)
	}
	devices, need := d.usable(f, buffer), d.choices[f.choice].Devices()
	if d.choices[f.choice].Count > 0 {
		devices = linkedFirst(f.room.GPUs, devices, need)
	}
	devices = devices[:min(len(devices), need)] // fewer only in an ideal room with nameless cards
	slices.Sort(devices)
	return devices
}

// linkedFirst orders devices so that the first so many span as few NVLink groups as they
// can. Of the groups that would do it takes the smallest, which leaves the others whole.
func linkedFirst(gpus []events.GPU, devices []int, need int) []int {
	if !slices.ContainsFunc(devices, func(at int) bool { return gpus[at].LinkGroup > 0 }) {
		return devices
	}
	var groups [][]int
	for _, at := range devices {
		i := slices.IndexFunc(groups, func(group []int) bool {
			return gpus[at].LinkGroup > 0 && gpus[group[0]].LinkGroup == gpus[at].LinkGroup
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], at)
	}
	slices.SortStableFunc(groups, func(a, b []int) int { return cmp.Compare(len(a), len(b)) })
	var ordered []int
	for len(ordered) < need && len(groups) > 0 {
		enough := min(need-len(ordered), len(groups[len(groups)-1]))
		i := slices.IndexFunc(groups, func(group []int) bool { return len(group) >= enough })
		ordered, groups = append(ordered, groups[i]...), slices.Delete(groups, i, i+1)
	}
	return ordered
}
