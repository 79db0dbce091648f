package placement

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Refusal is why a task does not go on a site. The zero value means that it does.
type Refusal struct {
	Code       events.Code
	Need, Have int64
	// Detail is the label, feature, volume, key, model or team at fault.
	Detail string
	// Pinned is, for CodePinned, what the spec asks for under that key.
	Pinned string
	// Reservation is, for CodeReserved and CodeMaintenance, the one in the way.
	Reservation *state.Reservation
	// Device is, for CodeVRAM, the one that misses by least. OfShare says that Have is only a part of its VRAM.
	Device  int
	OfShare bool
}

// Fits reports whether nothing is refused.
func (r Refusal) Fits() bool { return r.Code == "" }

// checkOrder lists the refusals in the order in which they are checked.
var checkOrder = []events.Code{
	// May the job use the site at all?
	events.CodeNodeNames, events.CodeNotReserved, events.CodeBackend, events.CodeNotPayer,
	events.CodeFeature, events.CodeObjection, events.CodePinned, events.CodeVolume, events.CodeLabels, events.CodeSame,
	// Is it in service?
	events.CodeUnreachable, events.CodeExcluded, events.CodeDrained,
	// Has it the GPUs?
	events.CodeGPUProbe, events.CodeGPUModel, events.CodeGPUKind, events.CodeVRAM, events.CodeGPUCount,
	events.CodeGPUFault, events.CodeGPUsOutside, events.CodeGPUsBusy, events.CodeCUDA,
	// Has it the rest?
	events.CodeCPU, events.CodeCPUBusy, events.CodeMemory, events.CodeMemoryBusy, events.CodeDisk, events.CodeDiskBusy,
	events.CodeTasksBusy,
	// May the job have it now?
	events.CodeOfferLimit, events.CodeRequires, events.CodePrice, events.CodeBudget,
	events.CodeQuota, events.CodeCeiling, events.CodeUserCeiling,
	events.CodeResting, events.CodeMaintenance, events.CodeReserved, events.CodeHeldForOther, events.CodeFree,
}

// ChecksPassed is higher for a nearer miss.
func (r Refusal) ChecksPassed() int { return slices.Index(checkOrder, r.Code) }

// Nearer reports whether r misses by less than other, or other is not set.
func (r Refusal) Nearer(other Refusal) bool {
	if r.Code == other.Code {
		return r.Need-r.Have < other.Need-other.Have
	}
	return r.ChecksPassed() > other.ChecksPassed()
}

// Refusals says what keeps one of a pool's tasks off each site, in the order of the state's Sites.
// It gives the most lasting reason, and what is merely busy counts only for a gang that could ever fit.
// It also returns how many of the pool's tasks there is room for.
func (f *Fleet) Refusals(g *Gang, pool *Pool, couldEverFit bool) (refusals []Refusal, slots int) {
	ideal := f.Ideal()
	refusals = make([]Refusal, len(f.st.Sites()))
	for i, site := range f.st.Sites() {
		r := ideal.roomFor(g, site)
		refused := lastingRefusal(g, pool, r)
		if refused.Fits() && couldEverFit {
			r = f.roomFor(g, site)
			refused = f.presentRefusal(g, pool, r)
		}
		if refused.Fits() {
			slots += r.slots()
		}
		refusals[i] = refused
	}
	return refusals, slots
}

// lastingRefusal takes an ideal room.
func lastingRefusal(g *Gang, pool *Pool, r room) Refusal {
	site := r.Site
	switch {
	case !g.names.allows(site) && g.names.excluded[site.Name]:
		return Refusal{Code: events.CodeNodeNames, Detail: "in exclude_nodes"}
	case !g.names.allows(site):
		return Refusal{Code: events.CodeNodeNames, Detail: "not in node_names"}
	case g.Confined() && !g.Within.Has(site), g.reservedOn != "" && !g.spills && !g.inCloudReservation(site):
		return Refusal{Code: events.CodeNotReserved}
	case site.Terms.Reservation != nil && !g.inCloudReservation(site):
		return Refusal{Code: events.CodeRequires, Detail: events.FeatureReservation}
	case !g.mayPayFor(site) && (len(g.Spec.Backends) > 0 || g.reservedOn != ""):
		return Refusal{Code: events.CodeNotPayer}
	case g.preference(site) < 0:
		return Refusal{Code: events.CodeBackend}
	}
	var refused Refusal
	if site.IsOffer || r.barred != nil || !pool.Suits(site) { // Suits is cached, but gives no reason
		_, refused = pool.fit(r, binding{})
	}
	if refused.Fits() && !g.mayAfford(site) {
		refused = Refusal{Code: events.CodePrice, Need: int64(g.priceOf(site))}
		if g.WithoutLimits().mayAfford(site) {
			refused.Code = events.CodeBudget
		}
	}
	return refused
}

// presentRefusal takes the room as the gang finds it. Have is a duration for a site that is reserved or held.
func (f *Fleet) presentRefusal(g *Gang, pool *Pool, r room) Refusal {
	site, now := r.Site, f.Calendar.now
	if f.Calendar.BacksOff(site) {
		return Refusal{Code: events.CodeResting}
	}
	if _, reservation := f.Calendar.accessAndObstacle(g, site); reservation != nil && site.InService() {
		refused := Refusal{Code: events.CodeReserved, Reservation: reservation}
		if reservation.Maintenance != nil {
			refused.Code = events.CodeMaintenance
		}
		if reservation.Start.After(now) {
			refused.Have = int64(reservation.Start.Sub(now) - g.Job.Grace())
		} else {
			refused.Detail = reservation.ID
		}
		return refused
	}
	if _, refused := pool.fit(f.room(site), binding{}); !refused.Fits() {
		return refused
	}
	_, refused := pool.fit(r, binding{})
	if holder, until := f.Holds.HeldFor(site); holder != nil && !refused.Fits() {
		return Refusal{Code: events.CodeHeldForOther, Detail: holder.Team, Have: int64(until.Sub(now))}
	}
	return refused
}
