package state

import (
	"iter"
	"slices"
)

// blockSize is how many neighbouring sites share one entry of changedIn.
const blockSize = 64

// SitesChangedAfter yields those of Sites whose Changed is later than a sequence. It skips
// whole blocks of the others, so that a reader can keep an index at the cost of what changes.
func (s *State) SitesChangedAfter(sequence uint64) iter.Seq[*Site] {
	return func(yield func(*Site) bool) {
		for block, changed := range s.changedIn {
			if changed <= sequence {
				continue
			}
			for _, site := range s.sites[block*blockSize : min((block+1)*blockSize, len(s.sites))] {
				if site.Changed > sequence && !yield(site) {
					return
				}
			}
		}
	}
}

// touch records that the newest fact has changed a site.
func (s *State) touch(site *Site) {
	site.Changed = s.Sequence
	if !site.Removed {
		s.changedIn[site.Position/blockSize] = s.Sequence
	}
}

// relist adds a site to the list, or takes a removed one off. That changes each site that it moves.
func (s *State) relist(site *Site) {
	at := site.Position
	if site.Removed {
		s.sites, site.Position = slices.Delete(s.sites, at, at+1), 0
	} else {
		at, _ = slices.BinarySearchFunc(s.sites, site, compareSites)
		s.sites = slices.Insert(s.sites, at, site)
	}
	for _, moved := range s.sites[at:] {
		moved.Changed = s.Sequence
	}
	s.numberSites(at / blockSize)
}

// numberSites works out the positions and changedIn, from one block on.
func (s *State) numberSites(block int) {
	s.changedIn = s.changedIn[:block]
	for sites := range slices.Chunk(s.sites[block*blockSize:], blockSize) {
		var changed uint64
		for i, site := range sites {
			site.Position, changed = len(s.changedIn)*blockSize+i, max(changed, site.Changed)
		}
		s.changedIn = append(s.changedIn, changed)
	}
}
