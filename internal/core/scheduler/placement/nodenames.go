package placement

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/core/scheduler/internal/words"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// nodeNames is a spec's node_names and exclude_nodes. It is nil without either, and then allows all.
// Node classes and fingerprints ignore names, so code that goes by those must still check each node here.
type nodeNames struct {
	only, excluded map[string]bool
	// sites caches the sites in only, for one version of the fleet.
	sites   []*state.Site
	version uint64
}

func newNodeNames(job *events.JobSpec) *nodeNames {
	if len(job.NodeNames)+len(job.ExcludeNodes) == 0 {
		return nil
	}
	return &nodeNames{only: setOf(job.NodeNames), excluded: setOf(job.ExcludeNodes)}
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

func (n *nodeNames) allows(site *state.Site) bool {
	return n == nil || (!n.excluded[site.Name] && (len(n.only) == 0 || n.only[site.Name]))
}

// isList reports whether the spec has node_names.
func (n *nodeNames) isList() bool { return n != nil && len(n.only) > 0 }

// sitesIn returns the sites in node_names, or without that key all. Some may be excluded.
func (n *nodeNames) sitesIn(st *state.State) []*state.Site {
	if !n.isList() {
		return st.Sites()
	}
	if n.version != st.FleetVersion {
		n.sites, n.version = st.SitesNamed(words.Sorted(n.only)), st.FleetVersion
	}
	return n.sites
}

// allowsDeviceType reports whether any site that is allowed has a type of device.
func (n *nodeNames) allowsDeviceType(st *state.State, deviceType int) bool {
	return n == nil || slices.ContainsFunc(n.sitesIn(st), func(site *state.Site) bool {
		return slices.Contains(site.DeviceTypes, deviceType) && n.allows(site)
	})
}

// describe is what the names add to the description of a gang.
func (n *nodeNames) describe() string {
	switch {
	case n == nil:
		return ""
	case n.isList():
		return " (only on " + firstFew(n.only) + ")"
	}
	return " (not on " + firstFew(n.excluded) + ")"
}

func firstFew(set map[string]bool) string {
	const most = 3
	names := slices.SortedFunc(maps.Keys(set), state.CompareNames)
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
	}
	return words.And(names)
}
