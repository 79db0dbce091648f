package scheduler

import (
	"slices"

	"github.com/berth/berth/internal/state"
)

// assign gives each pool sizes[pool] of its candidates, earlier ones first, with no node
// used twice. It returns nil only if that cannot be done: a pool that takes anything
// gives way to one that needs its node, as in bipartite matching.
func assign(candidates [][]*candidate, sizes []int) [][]*candidate {
	a := assignment{candidates: candidates, next: make([]int, len(sizes)), holders: map[*state.Site][]int{}}
	for pool, size := range sizes {
		for range size {
			if !a.add(pool, make([]bool, len(sizes))) {
				return nil
			}
		}
	}
	chosen := make([][]*candidate, len(sizes))
	for pool := range chosen {
		for _, c := range candidates[pool] {
			for _, holder := range a.holders[c.room.Site] {
				if holder == pool {
					chosen[pool] = append(chosen[pool], c)
				}
			}
		}
	}
	return chosen
}

type assignment struct {
	candidates [][]*candidate
	next       []int                 // for each pool: its candidates before this one are full
	holders    map[*state.Site][]int // the pool of each task on a site
}

// add finds room for one more task of a pool.
func (a *assignment) add(pool int, asked []bool) bool {
	asked[pool] = true
	for ; a.next[pool] < len(a.candidates[pool]); a.next[pool]++ {
		if r := a.candidates[pool][a.next[pool]].room; len(a.holders[r.Site]) < r.slots() {
			a.holders[r.Site] = append(a.holders[r.Site], pool)
			return true
		}
	}
	for _, c := range a.candidates[pool] {
		holders := a.holders[c.room.Site]
		if i := slices.IndexFunc(holders, func(other int) bool { return !asked[other] && a.add(other, asked) }); i >= 0 {
			holders[i] = pool
			return true
		}
	}
	return false
}
