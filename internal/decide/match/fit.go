package match

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// room is a site with what is booked on it. An ideal room is empty and in perfect health,
// which tells a job that must wait from one that never fits.
type room struct {
	*state.Site
	use   state.Use
	ideal bool
}

// refusal is why a task does not go in a room. The zero value is a fit.
type refusal struct {
	code       events.Code
	need, have int64
	detail     string // the label, feature or model at fault
}

func (r refusal) fits() bool { return r.code == "" }

// checkOrder lists the refusals in the order in which they are checked. A later one is a nearer miss.
var checkOrder = []events.Code{
	events.CodeBackend, events.CodeFeature, events.CodeLabels, events.CodeUnreachable, events.CodeOfferLimit,
	events.CodeGPUProbe, events.CodeGPUModel, events.CodeGPUKind, events.CodeVRAM, events.CodeGPUCount,
	events.CodeGPUFault, events.CodeGPUsOutside, events.CodeGPUsBusy, events.CodeCUDA,
	events.CodeCPU, events.CodeCPUBusy, events.CodeMemory, events.CodeMemoryBusy, events.CodeDisk, events.CodeDiskBusy,
	events.CodeFree,
}

// nearer reports whether r misses by less than other, or other is not set.
func (r refusal) nearer(other refusal) bool {
	if r.code == other.code {
		return r.need-r.have < other.need-other.have
	}
	return slices.Index(checkOrder, r.code) > slices.Index(checkOrder, other.code)
}

// fit is one way for a task to go in a room.
type fit struct {
	room   room
	choice int    // among the demand's; 0 if it has none
	model  string // of the GPUs
	booked events.Booking
	milli  int // of GPU, in all
}

// fit finds the demand's first choice that goes in the room. A model, if given, binds it.
func (d *demand) fit(r room, model string) (fit, refusal) {
	if refused := d.checkSite(r); !refused.fits() {
		return fit{}, refused
	}
	if len(d.choices) == 0 {
		found := fit{room: r}
		return found, d.checkHost(&found, 0, 0)
	}
	nearest := refusal{code: events.CodeGPUModel}
	if r.ProbeError != "" && len(r.GPUs) == 0 {
		nearest.code = events.CodeGPUProbe
	}
	for i := range d.choices {
		c := &d.choices[i]
		for at := range r.GPUs {
			candidate := r.GPUs[at].Model
			if (model != "" && candidate != model) || (c.named.Model != "" && candidate != c.named.Model) || !firstOfModel(r.GPUs, at) {
				continue
			}
			found := fit{room: r, choice: i, model: candidate}
			refused := d.checkGPUs(&found, c)
			if refused.fits() {
				return found, refused
			}
			if refused.nearer(nearest) {
				nearest = refused
			}
		}
	}
	return fit{}, nearest
}

func firstOfModel(gpus []events.GPU, at int) bool {
	for i := range at {
		if gpus[i].Model == gpus[at].Model {
			return false
		}
	}
	return true
}

func (d *demand) checkSite(r room) refusal {
	for _, feature := range d.features {
		if !slices.Contains(r.Supports, feature) {
			return refusal{code: events.CodeFeature, detail: feature}
		}
	}
	var missing string
	for key, want := range d.labels {
		if have, found := r.Labels[key]; (!found || have != want) && (missing == "" || key < missing) {
			missing = key
		}
	}
	switch {
	case missing != "":
		return refusal{code: events.CodeLabels, detail: missing}
	case !r.ideal && r.Health != events.Ready:
		return refusal{code: events.CodeUnreachable}
	case r.IsOffer && r.slots() == 0:
		return refusal{code: events.CodeOfferLimit}
	}
	return refusal{}
}

// slots is how many tasks of one gang the room takes: a node one, an offer a machine each.
func (r room) slots() int {
	if r.IsOffer {
		return max(0, r.Limit-r.use.Tasks)
	}
	return 1
}

// deviceStage is how far a device gets towards being usable.
type deviceStage int

const (
	otherModel deviceStage = iota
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
	if need := int64(d.Resources.MinVRAM.Size); need > 0 {
		have := d.vram(f.room, gpu)
		if have*int64(milli)/events.WholeGPU < need {
			return tooSmall, milli
		}
		if c.Shared {
			milli = int((need*events.WholeGPU + have - 1) / have)
		}
	}
	switch {
	case gpu.Fault != "" && !f.room.ideal:
		return faulty, milli
	case f.room.bookedMilli(at)+milli > events.WholeGPU:
		return busy, milli
	case gpu.Busy && !f.room.ideal:
		return busyOutside, milli
	}
	return usable, milli
}

func (r room) bookedMilli(at int) int {
	if r.use.Milli == nil {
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
	need := int64(c.Devices())
	for at := range f.room.GPUs {
		stage, milli := d.stage(f, c, at)
		reached[stage]++
		if stage == tooSmall {
			largestTooSmall = max(largestTooSmall, d.vram(f.room, &f.room.GPUs[at])*int64(milli)/events.WholeGPU)
		} else if stage == usable && reached[usable] <= need {
			f.milli += milli
			if f.room.GPUs[at].Unified {
				unifiedBytes += int64(d.Resources.MinVRAM.Size)
			}
		}
	}
	free := reached[usable]
	suitable := free + reached[busy] + reached[busyOutside] + reached[faulty]
	refused := refusal{need: need, have: free, detail: f.model}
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
	case reached[otherKind] > 0 && c.kind == events.KindCard:
		refused.code = events.CodeGPUKind
	default:
		return refusal{code: events.CodeGPUModel}
	}
	return refused
}

// checkHost books CPU, memory and disk. VRAM that is unified comes out of the node's memory.
func (d *demand) checkHost(f *fit, devices int, unifiedBytes int64) refusal {
	r := f.room
	if d.Resources.MinCUDA != "" && r.CUDA.Compare(d.Resources.MinCUDA) < 0 {
		return refusal{code: events.CodeCUDA}
	}
	f.booked = events.Booking{
		CPUMilli:    d.cpuMilli(devices),
		MemoryBytes: int64(d.Resources.Memory) + unifiedBytes,
		DiskBytes:   int64(d.Resources.Disk),
	}
	for _, amount := range [...]struct {
		never, later         events.Code
		need, used, capacity int64
	}{
		{events.CodeCPU, events.CodeCPUBusy, f.booked.CPUMilli, r.use.CPUMilli, r.CPUMilli},
		{events.CodeMemory, events.CodeMemoryBusy, f.booked.MemoryBytes, r.use.MemoryBytes, r.MemoryBytes},
		{events.CodeDisk, events.CodeDiskBusy, f.booked.DiskBytes, r.use.DiskBytes, r.DiskBytes},
	} {
		if amount.need > amount.capacity {
			return refusal{code: amount.never, need: amount.need, have: amount.capacity}
		}
		if free := max(0, amount.capacity-amount.used); amount.need > free {
			return refusal{code: amount.later, need: amount.need, have: free}
		}
	}
	return refusal{}
}

// task picks the devices of a fit: the fullest first, so that shares stay together, and then
// the smallest that will do.
func (d *demand) task(f fit) events.Task {
	task := events.Task{Pool: d.Name, Role: d.Role, Address: f.room.Address, GPUs: []events.TaskGPU{}, Booked: f.booked}
	if f.room.IsOffer {
		task.Offer = f.room.Name
	} else {
		task.Node = f.room.Name
	}
	if len(d.choices) == 0 {
		return task
	}
	c, gpus := &d.choices[f.choice], f.room.GPUs
	var picked []int
	for at := range gpus {
		if stage, _ := d.stage(&f, c, at); stage == usable {
			picked = append(picked, at)
		}
	}
	slices.SortStableFunc(picked, func(a, b int) int {
		return cmp.Or(cmp.Compare(f.room.bookedMilli(b), f.room.bookedMilli(a)), cmp.Compare(gpus[a].MemoryGiB, gpus[b].MemoryGiB))
	})
	picked = picked[:c.Devices()]
	slices.Sort(picked)
	for _, at := range picked {
		_, milli := d.stage(&f, c, at)
		task.GPUs = append(task.GPUs, events.TaskGPU{ID: gpus[at].ID, Model: gpus[at].Model, Milli: milli})
	}
	return task
}
