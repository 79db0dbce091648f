package match

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// fleet is a scratch copy of the capacity, on which placements can be tried and dropped.
// It stores only the sites that differ from the state.
type fleet struct {
	st      *state.State
	ideal   bool
	changed map[*state.Site]state.Use
	models  map[string][]string // by backend, found on first use and shared with copies
}

func newFleet(st *state.State, ideal bool) *fleet {
	return &fleet{st: st, ideal: ideal, changed: map[*state.Site]state.Use{}, models: map[string][]string{}}
}

func (f *fleet) fork() *fleet {
	return &fleet{st: f.st, ideal: f.ideal, changed: maps.Clone(f.changed), models: f.models}
}

// couldEverFit reports whether the gang would fit if the fleet were empty and well.
func (f *fleet) couldEverFit(g *gang) bool {
	ideal := newFleet(f.st, true)
	ideal.models = f.models
	return ideal.place(g) != nil
}

func (f *fleet) modelsOn(backend string) []string {
	models, found := f.models[backend]
	if !found {
		models = modelsOf(slices.DeleteFunc(slices.Clone(f.st.Sites()), func(site *state.Site) bool { return site.Backend != backend }))
		f.models[backend] = models
	}
	return models
}

func (f *fleet) room(site *state.Site) room {
	use, changed := f.changed[site]
	if !changed && !f.ideal {
		use = site.Use
	}
	return room{Site: site, use: use, ideal: f.ideal}
}

func (f *fleet) book(tasks []events.Task) {
	for _, task := range tasks {
		site := f.st.SiteOf(task)
		use := f.room(site).use
		if use.Milli == nil {
			use.Milli = make([]int, len(site.GPUs))
		}
		f.changed[site] = use.With(site, task)
	}
}

// backends groups the sites that a gang may use, since a gang stays within one backend.
func (f *fleet) backends(g *gang) [][]*state.Site {
	var groups [][]*state.Site
	for _, site := range f.st.Sites() {
		if g.preference(site) < 0 {
			continue
		}
		i := slices.IndexFunc(groups, func(group []*state.Site) bool { return group[0].Backend == site.Backend })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], site)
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
