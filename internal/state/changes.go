package state

import (
	"iter"
	"slices"
)

// sitesPerPage is how many neighbouring sites share one entry of pageChanged.
const sitesPerPage = 64

// SitesChangedAfter yields those of Sites whose Changed is later than a sequence. It skips
// whole pages of the others, so that a reader can keep an index at the cost of what changes.
func (s *State) SitesChangedAfter(sequence uint64) iter.Seq[*Site] {
	return func(yield func(*Site) bool) {
		for page, changed := range s.pageChanged {
			if changed <= sequence {
				continue
			}
			for _, site := range s.sites[page*sitesPerPage : min((page+1)*sitesPerPage, len(s.sites))] {
				if site.Changed > sequence && !yield(site) {
					return
				}
			}
		}
	}
}

// markChanged records that the newest fact has changed a site.
func (s *State) markChanged(site *Site) {
	site.Changed = s.Sequence
	if !site.Removed {
		s.pageChanged[site.Position/sitesPerPage] = s.Sequence
	}
}

// updateSiteList adds a site to Sites, or takes a removed one off. Each site that moves counts as changed.
func (s *State) updateSiteList(site *Site) {
	at := site.Position
	if site.Removed {
		s.sites = slices.Delete(s.sites, at, at+1)
		site.Position = 0
	} else {
		at, _ = slices.BinarySearchFunc(s.sites, site, compareSites)
		s.sites = slices.Insert(s.sites, at, site)
	}
	for _, moved := range s.sites[at:] {
		moved.Changed = s.Sequence
	}
	s.numberSites(at / sitesPerPage)
}

// numberSites works out the positions and pageChanged, from one page on.
func (s *State) numberSites(page int) {
	s.pageChanged = s.pageChanged[:page]
	for sites := range slices.Chunk(s.sites[page*sitesPerPage:], sitesPerPage) {
		var changed uint64
		for i, site := range sites {
			site.Position = len(s.pageChanged)*sitesPerPage + i
			changed = max(changed, site.Changed)
		}
		s.pageChanged = append(s.pageChanged, changed)
	}
}
