package scheduler

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/state"
)

// lead is a site that a search may come to judge, with the part of its estimate that is not 0.
type lead struct {
	least    [byGoneAt - byUntimed]int64
	position int
}

// leads is a heap, with the most promising first.
type leads []lead

func (h leads) less(i, j int) bool {
	for part, least := range &h[i].least {
		if other := h[j].least[part]; least != other {
			return least < other
		}
	}
	return h[i].position < h[j].position
}

func (h leads) sink(at int) {
	for child := 2*at + 1; child < len(h); at, child = child, 2*child+1 {
		if child+1 < len(h) && h.less(child+1, child) {
			child++
		}
		if !h.less(child, at) {
			return
		}
		h[at], h[child] = h[child], h[at]
	}
}

// addPromising judges sites in the order of their estimates, until the rest cannot make the list.
func (l *shortlist) addPromising(sites []*state.Site) {
	heap := l.leadsAmong(sites)
	for at := len(heap)/2 - 1; at >= 0; at-- {
		heap.sink(at)
	}
	var c candidate
	var least score
	for ; len(heap) > 0; heap.sink(0) {
		copy(least[byUntimed:], heap[0].least[:])
		if l.last() != nil && slices.Compare(least[:byGoneAt], l.last()[:byGoneAt]) > 0 {
			return
		}
		if site := l.st.Sites()[heap[0].position]; l.judge(l.gang, l.demand, site, l.bound, &c) {
			l.add(site, &c.score)
		}
		heap[0], heap = heap[len(heap)-1], heap[:len(heap)-1]
	}
}

// leadsAmong leaves out the nodes that cannot do, and those that follow enough of their twins,
// as the nodes of one sweep would all tie.
func (l *shortlist) leadsAmong(sites []*state.Site) leads {
	s, g := l.search, l.gang
	s.leads = s.leads[:0]
	var previous digest
	twins := 0
	for _, site := range s.narrow(l.demand, sites) {
		if site.IsOffer {
			s.leads = append(s.leads, lead{least: [byGoneAt - byUntimed]int64{math.MinInt64}, position: site.Position})
			continue
		} else if !site.InService() || !l.demand.suits(site) || (!s.forecasting && s.calendar.nextDelays(g, site)) {
			continue
		}
		k := s.sketchOf(site)
		if k.twins == 0 || k.twins != previous {
			previous, twins = k.twins, 0
		} else if _, changed := l.uses[site]; !changed && g.within == nil && !s.isContested[site] && !g.avoid[site.Name] {
			twins++
			if twins > g.size {
				continue
			}
		}
		if least, possible := s.estimate(l.demand, site, k); possible {
			s.leads = append(s.leads, lead{[byGoneAt - byUntimed]int64(least[byUntimed:]), site.Position})
		}
	}
	return s.leads
}
