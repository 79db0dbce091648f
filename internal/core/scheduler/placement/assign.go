package placement

import (
	"github.com/berth/berth/internal/state"
)

// assign gives each pool sizes[pool] of its candidates, earlier ones first, with no node
// used twice. It returns nil only if that cannot be done: a pool that takes anything
// gives way to one that needs its node, as in bipartite matching.
func assign(candidates [][]*candidate, sizes []int) [][]*candidate {
	m := matching{candidates: candidates, next: make([]int, len(sizes)), poolsOn: map[*state.Site][]int{}}
	for pool, size := range sizes {
		for range size {
			if !m.augment(pool, make([]bool, len(sizes))) {
				return nil
			}
		}
	}
	chosen := make([][]*candidate, len(sizes))
	for pool := range chosen {
		for _, c := range candidates[pool] {
			for _, owner := range m.poolsOn[c.room.Site] {
				if owner == pool {
					chosen[pool] = append(chosen[pool], c)
				}
			}
		}
	}
	return chosen
}

type matching struct {
	candidates [][]*candidate
	next       []int                 // for each pool: its candidates before this one are full
	poolsOn    map[*state.Site][]int // the pool of each task on a site
}

// augment finds room for one more task of a pool, if need be by moving a task of a pool not yet visited.
func (m *matching) augment(pool int, visited []bool) bool {
	visited[pool] = true
	for ; m.next[pool] < len(m.candidates[pool]); m.next[pool]++ {
		r := m.candidates[pool][m.next[pool]].room
		if len(m.poolsOn[r.Site]) < r.slots() {
			m.poolsOn[r.Site] = append(m.poolsOn[r.Site], pool)
			return true
		}
	}
	for _, c := range m.candidates[pool] {
		owners := m.poolsOn[c.room.Site]
		for i, other := range owners {
			if !visited[other] && m.augment(other, visited) {
				owners[i] = pool
				return true
			}
		}
	}
	return false
}
