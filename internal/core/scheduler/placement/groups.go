package placement

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/state"
)

// layout is what stays true of the sites for one version of the fleet.
type layout struct {
	version    uint64
	exhaustive bool
	// These two are set only by a Cache. listedUsers is those whom some host names as the only
	// users of its plain processes.
	offers      []*state.Site
	listedUsers map[string]bool
	// These two are filled on first use.
	models  map[string][]string // by backend
	grouped map[groupsKey][]group
	// These two are memory that each search uses again.
	heapBuffer siteHeap
	trial      Trial
}

func newLayout(st *state.State, exhaustive bool) *layout {
	l := &layout{version: st.FleetVersion, exhaustive: exhaustive, listedUsers: map[string]bool{}}
	for _, site := range st.Sites() {
		for _, user := range site.ProcessUsers {
			l.listedUsers[user] = true
		}
		if site.IsOffer {
			l.offers = append(l.offers, site)
		}
	}
	return l
}

// group is sites that a gang could have together. Without a backend, they are of any.
type group struct {
	backend string
	sites   []*state.Site
}

// groupsKey is all that decides the groups of a gang which has no reservation and no stage.
type groupsKey struct{ team, same, backends string }

const maxCachedGroups = 64

// groups divides the sites that a gang may use. It stays within one backend and, if its spec
// has same, within one value of that label.
func (f *Fleet) groups(g *Gang) []group {
	sites := f.sitesFor(g)
	if g.Within != nil || g.reservedOn != "" || g.backends != nil || len(sites) < len(f.st.Sites()) {
		return groupsOf(g, sites)
	}
	if f.grouped == nil || len(f.grouped) > maxCachedGroups {
		f.grouped = map[groupsKey][]group{}
	}
	key := groupsKey{g.team, g.Spec.Same, strings.Join(g.Spec.Backends, " ")}
	if f.grouped[key] == nil {
		f.grouped[key] = groupsOf(g, sites)
	}
	return f.grouped[key]
}

func groupsOf(g *Gang, sites []*state.Site) (groups []group) {
	positions := map[[2]string]int{}
	for _, site := range sites {
		if g.preference(site) < 0 {
			continue
		}
		key := [2]string{site.Backend, site.Labels[g.Spec.Same]}
		at, known := positions[key]
		if !known {
			at = len(groups)
			positions[key] = at
			groups = append(groups, group{backend: site.Backend})
		}
		groups[at].sites = append(groups[at].sites, site)
	}
	return groups
}

// SpansBackends reports whether the sites that a gang may use are on more than one backend.
func (f *Fleet) SpansBackends(g *Gang) bool {
	groups := f.groups(g)
	return slices.ContainsFunc(groups, func(other group) bool { return other.backend != groups[0].backend })
}

func (f *Fleet) modelsOn(backend string) []string {
	if models, found := f.models[backend]; found {
		return models
	}
	if f.models == nil {
		f.models = map[string][]string{}
	}
	elsewhere := func(site *state.Site) bool { return site.Backend != backend }
	f.models[backend] = state.ModelsOf(slices.DeleteFunc(slices.Clone(f.st.Sites()), elsewhere))
	return f.models[backend]
}
