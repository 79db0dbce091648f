package scheduler

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// cause is what refusals must share to be counted on one line.
type cause struct {
	code    events.Code
	lacking string // the label, the feature or the model
}

func (r refusal) cause() cause {
	switch r.code {
	case events.CodeLabels, events.CodeFeature, events.CodeVolume, events.CodeExcluded, events.CodeReserved,
		events.CodeObjection, events.CodePinned, events.CodeRequires, events.CodeCeiling, events.CodeQuota,
		events.CodeNodeNames:
		return cause{r.code, r.detail}
	}
	return cause{code: r.code}
}

// tally is the sites that refuse a pool for one reason.
type tally struct {
	sites   []*state.Site
	nearest *state.Site
	refusal refusal
}

// countSites counts the sites by what keeps one task of the pool off them. It also returns
// how many of the pool's tasks there is room for.
func (e *explanation) countSites(d *demand) (tallies []*tally, slots int) {
	if e.refusals == nil {
		e.refusals, e.ideal = map[*demand]map[*state.Site]refusal{}, e.present.afresh(true)
	}
	e.refusals[d] = map[*state.Site]refusal{}
	for _, site := range e.st.Sites() {
		refused, r := e.judge(d, site)
		if refused.fits() {
			refused.code = events.CodeFree
			slots += r.slots()
		}
		e.refusals[d][site] = refused
	}
	tallies = e.tally(d, e.st.Sites())
	for _, t := range tallies {
		if t.refusal.code == events.CodeFree && slots < d.Size() {
			t.refusal.need, t.refusal.have = int64(d.Size()), int64(slots)
			if !e.possible {
				t.refusal.code = events.CodeNodeCount
			}
		}
	}
	return tallies, slots
}

// judge gives the most lasting reason. What is merely busy matters only to a job that could ever run.
func (e *explanation) judge(d *demand, site *state.Site) (refusal, room) {
	g, r := e.gang, e.ideal.room(site)
	r.barred = g.barred
	switch {
	case !g.names.allows(site) && g.names.excluded[site.Name]:
		return refusal{code: events.CodeNodeNames, detail: "in exclude_nodes"}, r
	case !g.names.allows(site):
		return refusal{code: events.CodeNodeNames, detail: "not in node_names"}, r
	case (g.confined() && !g.within.Has(site)) || (g.reservedOn != "" && !g.spills && !g.inCloudReservation(site)):
		return refusal{code: events.CodeNotReserved}, r
	case site.Terms.Reservation != nil && !g.inCloudReservation(site):
		return refusal{code: events.CodeRequires, detail: events.FeatureReservation}, r
	case !g.mayPayFor(site) && (len(g.spec.Backends) > 0 || g.reservedOn != ""):
		return refusal{code: events.CodeNotPayer}, r
	case g.preference(site) < 0:
		return refusal{code: events.CodeBackend}, r
	}
	_, refused := d.fit(r, binding{})
	if refused.fits() && !g.mayAfford(site) {
		return refusal{code: events.CodePrice, need: int64(g.priceOf(site))}, r
	}
	if refused.fits() && e.possible && e.calendar.rests(site) {
		return refusal{code: events.CodeResting}, r
	}
	if !refused.fits() || !e.possible {
		return refused, r
	}
	if _, booked := e.calendar.terms(e.gang, site); booked != nil && site.InService() {
		// Sites are counted together however many reservations lie ahead, but not across those that have begun.
		refused := refusal{code: events.CodeReserved, reservation: booked, have: int64(booked.Start.Sub(e.now) - e.gang.job.Grace())}
		if !booked.Start.After(e.now) {
			refused.detail, refused.have = booked.ID, 0
		}
		return refused, r
	}
	r = e.present.room(site)
	_, refused = d.fit(r, binding{})
	if !refused.fits() {
		return refused, r
	}
	r = e.present.roomFor(e.gang, site)
	_, refused = d.fit(r, binding{})
	if !refused.fits() && len(e.held[site]) > 0 {
		h := e.held[site][0]
		return refusal{code: events.CodeHeldForOther, detail: h.job.Team, have: int64(h.until.Sub(e.now))}, r
	}
	return refused, r
}

// tally groups sites by their refusals, nearest misses first.
func (e *explanation) tally(d *demand, sites []*state.Site) (tallies []*tally) {
	byCause := map[cause]*tally{}
	for _, site := range sites {
		refused := e.refusals[d][site]
		t := byCause[refused.cause()]
		if t == nil {
			t = &tally{}
			byCause[refused.cause()], tallies = t, append(tallies, t)
		}
		t.sites = append(t.sites, site)
		if t.nearest == nil || refused.nearer(t.refusal) ||
			(refused.code == events.CodeCUDA && site.CUDA.Compare(t.nearest.CUDA) > 0) {
			t.nearest, t.refusal = site, refused
		}
	}
	slices.SortStableFunc(tallies, func(a, b *tally) int {
		return cmp.Compare(slices.Index(checkOrder, b.refusal.code), slices.Index(checkOrder, a.refusal.code))
	})
	return tallies
}
