package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// fleet is a scratch copy of the capacity, on which placements can be tried and dropped.
type fleet struct {
	*overlay
	*layout
	st    *state.State
	ideal bool

	packer   *packer   // scores fits; without one, any fit is as good as another
	indexes  *indexes  // spare a look at every node; they need a packer and holds
	holds    *outlook  // keeps jobs off what is held
	calendar *calendar // and off what is reserved
	search   *search   // set to look for room that is yet to be freed
}

// overlay is the sites whose use differs from the state's.
type overlay struct {
	uses    map[*state.Site]state.Use
	changed []*state.Site // in order, with repeats
}

func (o *overlay) set(site *state.Site, use state.Use) {
	if o.uses == nil {
		o.uses = map[*state.Site]state.Use{}
	}
	o.uses[site], o.changed = use, append(o.changed, site)
}

// layout is what holds of the sites until the state's Reshaped moves.
type layout struct {
	// listedUsers is those whom a host names as the only ones for its plain processes.
	listedUsers map[string]bool
	reshaped    uint64
	exhaustive  bool          // as its matcher is
	offers      []*state.Site // only where a matcher has made it
	// Found on first use.
	models  map[string][]string // by backend
	grouped map[grouping][]group
}

// indexes are made on first use: one for the jobs to which labels matter, and one for the rest.
type indexes struct{ labelled, plain *index }

func (x *indexes) indexFor(d *demand) *index {
	kept := &x.plain
	if d.readsLabels() {
		kept = &x.labelled
	}
	if *kept == nil {
		*kept = newIndex(d.readsLabels())
	}
	return *kept
}

func newFleet(st *state.State, ideal bool) *fleet {
	return &fleet{overlay: &overlay{}, layout: &layout{}, st: st, ideal: ideal}
}

// afresh is the same fleet without any change, packer, hold or reservation.
func (f *fleet) afresh(ideal bool) *fleet {
	return &fleet{overlay: &overlay{}, layout: f.layout, st: f.st, ideal: ideal}
}

func (f *fleet) fork() *fleet {
	forked := *f
	forked.overlay = &overlay{maps.Clone(f.uses), slices.Clone(f.changed)}
	return &forked
}

// couldEverFit reports whether the gang would fit if the fleet were empty and well.
func (f *fleet) couldEverFit(g *gang) bool {
	var team string
	if len(f.st.LimitedTeams()) > 0 {
		team = g.job.Team
	}
	if g.known.everFits == nil || g.known.reshaped != f.st.FleetVersion {
		g.known.everFits, g.known.reshaped = map[string]bool{}, f.st.FleetVersion
	}
	fits, known := g.known.everFits[team]
	if !known {
		fits = f.afresh(true).place(newLedger(f.st, true).limit(g)) != nil
		g.known.everFits[team] = fits
	}
	return fits
}

// roomFor is a room as one job finds it.
func (f *fleet) roomFor(g *gang, site *state.Site) room {
	r := f.room(site)
	r.barred = g.barred
	if f.holds != nil && len(f.holds.held) > 0 {
		r.use = f.holds.useFor(g.job, site, r.use)
	}
	return r
}

// terms is the gang's access to a site, by its spec and by the reservations.
func (f *fleet) terms(g *gang, site *state.Site) access {
	if g.preference(site) < 0 || !g.mayAfford(site) {
		return denied
	}
	return f.calendar.access(g, site)
}

// judge finds the best way for one task to go on a site, if there is any, and puts it in c.
func (f *fleet) judge(g *gang, d *demand, site *state.Site, bound binding, c *candidate) (fits bool) {
	if !g.names.allows(site) {
		return false
	}
	if f.search == nil && (!d.mayFit(site, f.useOf(site)) || (f.ideal && !site.IsOffer && !d.suits(site))) {
		return false
	}
	behind, terms := !f.ideal && g.isHeldBehind(site), f.terms(g, site)
	switch {
	case terms == denied:
	case behind && hasEvicted(g.job): // it goes first to get what its victims free, not what others wait for
	case f.search != nil:
		fits = f.search.judge(f, d, site, bound, c)
	default:
		r := f.roomFor(g, site)
		fits = f.fitNow(g, d, &r, bound, terms, c)
	}
	if fits && behind {
		c.score[byUpheaval]++
	}
	if fits && g.avoid[site.Name] {
		c.score[byAvoidance] = 1
	}
	return fits
}

func (f *fleet) fitNow(g *gang, d *demand, r *room, bound binding, terms access, c *candidate) (fits bool) {
	c.fit, fits = d.tryFit(r, bound)
	if !fits {
		return false
	}
	var loss int64
	if f.packer != nil {
		if !r.IsOffer { // a machine of its own leaves nothing behind
			loss = f.packer.pack(d, &c.fit, new(spareOf(r)))
		}
		loss += f.packer.priceOf(c.sort, c.milli)
	}
	g.rate(c, loss, terms)
	return true
}

func (f *fleet) modelsOn(backend string) []string {
	models, found := f.models[backend]
	if !found {
		if f.models == nil {
			f.models = map[string][]string{}
		}
		models = modelsOf(slices.DeleteFunc(slices.Clone(f.st.Sites()), func(site *state.Site) bool { return site.Backend != backend }))
		f.models[backend] = models
	}
	return models
}

func (f *fleet) useOf(site *state.Site) state.Use {
	if use, changed := f.uses[site]; changed || f.ideal {
		return use
	}
	return site.Use
}

func (f *fleet) room(site *state.Site) room {
	r := room{Site: site, use: f.useOf(site), ideal: f.ideal}
	if site.Terms.Quota != nil {
		r.quotaLeft = f.quotaLeft(site)
	}
	return r
}

func (f *fleet) book(tasks []events.Task) {
	for _, task := range tasks {
		site := f.st.SiteOf(task)
		f.set(site, f.useOf(site).With(site, task))
	}
}

// sitesFor returns those that a gang's placement may look at.
func (f *fleet) sitesFor(g *gang) []*state.Site {
	if f.search != nil && f.search.sites != nil {
		return f.search.sites
	}
	return g.names.sitesIn(f.st)
}

// sitesNamed returns the nodes and offers that have these names, in the state's order.
func (f *fleet) sitesNamed(names []string) []*state.Site {
	sites := []*state.Site{}
	for _, name := range names {
		for _, task := range [...]events.Task{{Node: name}, {Offer: name}} {
			if site := f.st.SiteOf(task); site != nil && !site.Removed {
				sites = append(sites, site)
			}
		}
	}
	slices.SortFunc(sites, byPosition)
	return sites
}

// onlyAmong deletes the sites that are not in a list, which is in the state's order.
func onlyAmong(sites, list []*state.Site) []*state.Site {
	return slices.DeleteFunc(sites, func(site *state.Site) bool {
		if site.Position < len(list) && list[site.Position] == site {
			return false // the list is mostly the whole fleet
		}
		_, found := slices.BinarySearchFunc(list, site, byPosition)
		return !found || site.Removed
	})
}

func byPosition(a, b *state.Site) int { return cmp.Compare(a.Position, b.Position) }

// group is sites that a gang could have together. Without a backend, they are of any.
type group struct {
	backend string
	sites   []*state.Site
}

// groups divides the sites that a gang may use, since it stays within one backend and,
// with same, within one value of that label.
func (f *fleet) groups(g *gang) []group {
	sites := f.sitesFor(g)
	if g.within != nil || g.reservedOn != "" || g.backends != nil || len(sites) < len(f.st.Sites()) {
		return groupsOf(g, sites)
	}
	key := grouping{g.team, g.spec.Same, strings.Join(g.spec.Backends, " ")}
	if f.grouped == nil || len(f.grouped) > maxGroupings {
		f.grouped = map[grouping][]group{}
	}
	if f.grouped[key] == nil {
		f.grouped[key] = groupsOf(g, sites)
	}
	return f.grouped[key]
}

// grouping is all that decides the groups of a gang which has no reservation and no stage.
type grouping struct{ team, same, backends string }

const maxGroupings = 64

func groupsOf(g *gang, sites []*state.Site) (groups []group) {
	index, last, i := map[[2]string]int{}, [2]string{}, 0
	for _, site := range sites {
		if g.preference(site) < 0 {
			continue
		}
		// Neighbours are mostly in one group.
		if key := [2]string{site.Backend, site.Labels[g.spec.Same]}; key != last || groups == nil {
			var known bool
			i, known = index[key]
			if !known {
				i, index[key], groups = len(groups), len(groups), append(groups, group{backend: site.Backend})
			}
			last = key
		}
		groups[i].sites = append(groups[i].sites, site)
	}
	return groups
}

func modelsOf(sites []*state.Site) []string {
	var models []string
	for _, site := range sites {
		for i := range site.GPUs {
			if model := site.GPUs[i].Model; model != "" && !slices.Contains(models, model) {
				models = append(models, model)
			}
		}
	}
	slices.Sort(models)
	return models
}
