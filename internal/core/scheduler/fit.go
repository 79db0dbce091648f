package scheduler

import (
	"iter"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// room is a site with what is booked on it. An ideal room is empty and in perfect health,
// which tells a job that must wait from one that never fits.
type room struct {
	*state.Site
	use    state.Use
	ideal  bool
	barred map[string]events.Code
	// quotaLeft is what the other offers of its quota leave.
	quotaLeft int
}

// refusal is why a task does not go in a room. The zero value is a fit.
type refusal struct {
	code        events.Code
	need, have  int64
	detail      string // the label, feature or model at fault
	reservation *state.Reservation
	device      int // for too little VRAM, the one that misses by least
}

func (r refusal) fits() bool { return r.code == "" }

// checkOrder lists the refusals in the order in which they are checked. A later one is a nearer miss.
var checkOrder = []events.Code{
	events.CodeNodeNames,
	events.CodeNotReserved, events.CodeBackend, events.CodeNotPayer, events.CodeFeature, events.CodeObjection, events.CodePinned, events.CodeVolume, events.CodeLabels, events.CodeSame,
	events.CodeUnreachable, events.CodeExcluded, events.CodeDrained,
	events.CodeGPUProbe, events.CodeGPUModel, events.CodeGPUKind, events.CodeVRAM, events.CodeGPUCount,
	events.CodeGPUFault, events.CodeGPUsOutside, events.CodeGPUsBusy, events.CodeCUDA,
	events.CodeCPU, events.CodeCPUBusy, events.CodeMemory, events.CodeMemoryBusy, events.CodeDisk, events.CodeDiskBusy,
	events.CodeOfferLimit, events.CodeRequires, events.CodePrice, events.CodeQuota, events.CodeCeiling, events.CodeResting, events.CodeReserved, events.CodeHeldForOther, events.CodeFree,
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
	// device, from 1, is the one for a share. At 0 the usual order picks.
	device int
	sort   int // of the devices
	// footprint, if the fit was found by one, knows which devices will do.
	footprint *footprint
}

// fit finds the demand's first choice that goes in the room.
func (d *demand) fit(r room, bound binding) (fit, refusal) {
	if refused := d.checkSite(r); !refused.fits() {
		return fit{}, refused
	}
	if len(d.choices) == 0 {
		found := fit{room: r}
		return found, r.unlessBarred("", d.checkHost(&found, 0, 0))
	}
	nearest := refusal{code: events.CodeGPUModel}
	if r.unreadable() != "" {
		nearest.code = events.CodeGPUProbe
	}
	for way := range d.bindingsOn(r.Site) {
		if !bound.allows(way.model, way.choice) {
			continue
		}
		found := fit{room: r, choice: way.choice, model: way.model}
		refused := r.unlessBarred(way.model, d.checkGPUs(&found, &d.choices[way.choice]))
		if refused.fits() {
			return found, refused
		}
		if refused.nearer(nearest) {
			nearest = refused
		}
	}
	return fit{}, nearest
}

// bindingsOn yields each of the demand's choices with each of a site's models that it accepts.
func (d *demand) bindingsOn(site *state.Site) iter.Seq[binding] {
	return func(yield func(binding) bool) {
		for i := range d.choices {
			for at := range site.GPUs {
				if model := site.GPUs[at].Model; model != "" && d.choices[i].accepts(model) && firstOfModel(site.GPUs, at) && !yield(binding{model, i}) {
					return
				}
			}
		}
	}
}

// unlessBarred refuses a fit on a model that the job may not have.
func (r room) unlessBarred(model string, refused refusal) refusal {
	if refused.fits() && r.barred != nil {
		return refusal{code: r.barred[model], detail: model}
	}
	return refused
}

// tryFit is fit for a caller that needs no reason, which on a node in service costs far less.
func (d *demand) tryFit(r *room, bound binding) (fit, bool) {
	if r.IsOffer || r.ideal {
		found, refused := d.fit(*r, bound)
		return found, refused.fits()
	}
	if r.InService() {
		if footprint := d.footprintsOn(r.Site).first(r, bound); footprint != nil {
			return footprint.in(r), true
		}
	}
	return fit{}, false
}

func (d *demand) mayFit(site *state.Site, use state.Use) bool {
	return unbookedMilli(site, use) >= d.leastMilli
}

func unbookedMilli(site *state.Site, use state.Use) int {
	unbooked := len(site.GPUs) * events.WholeGPU
	for _, milli := range use.Milli {
		unbooked -= milli
	}
	return unbooked
}

// unreadable says why it is not known what GPUs the room has, if it is not.
func (r room) unreadable() string {
	if len(r.GPUs) == 0 {
		return r.ProbeError
	}
	for at := range r.GPUs {
		if r.GPUs[at].Model != "" {
			return ""
		}
	}
	return r.GPUs[0].Fault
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
	if d.Image == "" && d.user != "" && len(r.ProcessUsers) > 0 && !slices.Contains(r.ProcessUsers, d.user) {
		return refusal{code: events.CodeFeature, detail: events.FeatureProcess}
	}
	if d.Image != "" && len(d.choices) > 0 && r.Lacks[events.FeatureImageGPU] != "" {
		return refusal{code: events.CodeFeature, detail: events.FeatureImageGPU}
	}
	if refused := d.checkTerms(r); !refused.fits() && refused.code != events.CodeRequires {
		return refused
	}
	for _, mount := range d.mounts {
		if _, mapped := r.Volumes[mount.Volume]; mount.Volume != "" && (!mapped || r.Lacks[events.FeatureVolume+mount.Volume] != "") {
			return refusal{code: events.CodeVolume, detail: mount.Volume}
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
	case d.same != "" && r.Labels[d.same] == "":
		return refusal{code: events.CodeSame}
	case !r.ideal && r.Drained:
		return refusal{code: events.CodeDrained}
	case !r.ideal && r.Health != events.Ready:
		return refusal{code: events.CodeUnreachable}
	case !r.ideal && r.Excluded != "":
		return refusal{code: events.CodeExcluded, detail: r.Excluded}
	}
	return refusal{}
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
	if r.IsOffer && d.Role == events.Reducer && d.Resources.CPU == nil && d.pins()[d.known.rules[r.BackendKind].ReducerPin] == "" &&
		slices.Contains(r.Supports, events.FeatureReducers) {
		f.booked.CPUMilli = reducerCores
	}
	if !r.ideal {
		r.use.Booking = r.use.Plus(r.Outside)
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
	if !r.IsOffer {
		return refusal{}
	}
	// Shared memory is not booked, but it comes out of the machine's.
	if shm := int64(d.Resources.SHM); shm > r.MemoryBytes {
		return refusal{code: events.CodeMemory, need: shm, have: r.MemoryBytes}
	}
	// These come last, since they matter only on a machine that would otherwise do.
	if slots := r.slots(); slots == 0 || (r.Terms.Uniform && slots < d.Size()) {
		return refusal{code: events.CodeOfferLimit, need: int64(d.Size()), have: int64(slots)}
	}
	return d.checkTerms(r)
}
