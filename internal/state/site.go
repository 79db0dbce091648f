package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Site is somewhere that tasks can go: a node, or an offer of like machines.
type Site struct {
	events.Node
	IsOffer bool
	Limit   int // of an offer

	Health   events.Health
	Removed  bool
	Since    uint64 // the sequence of its first report
	Revision uint64 // the sequence of its newest report
	Use      Use

	// By ID, because a device can vanish from one report and be back in the next.
	milliByID map[string]int
}

// Use is what is booked on a site. On an offer only Tasks counts, as each takes a whole machine.
type Use struct {
	events.Booking
	Milli []int // for each of the site's GPUs
	Tasks int
}

// With returns the use after a task is added, leaving u as it is.
func (u Use) With(site *Site, task events.Task) Use {
	u.Tasks++
	if site.IsOffer {
		return u
	}
	u.Booking = u.Plus(task.Booked)
	u.Milli = slices.Clone(u.Milli)
	for _, gpu := range task.GPUs {
		u.Milli[site.indexOf(gpu.ID)] += gpu.Milli
	}
	return u
}

func (s *Site) indexOf(gpuID string) int {
	return slices.IndexFunc(s.GPUs, func(gpu events.GPU) bool { return gpu.ID == gpuID })
}

// holds reports whether the site has room for a task on top of a use.
func (s *Site) holds(use Use, task events.Task) bool {
	if s.Removed || s.Health != events.Ready {
		return false
	}
	if s.IsOffer {
		return use.Tasks < s.Limit
	}
	for n, gpu := range task.GPUs {
		i := s.indexOf(gpu.ID)
		repeated := slices.ContainsFunc(task.GPUs[:n], func(earlier events.TaskGPU) bool { return earlier.ID == gpu.ID })
		if i < 0 || repeated || !inService(&s.GPUs[i]) || gpu.Milli <= 0 || gpu.Milli > events.WholeGPU-use.Milli[i] {
			return false
		}
	}
	// A node that has shrunk below its bookings can still take a task that books none of that.
	within := func(want, used, capacity int64) bool { return want == 0 || (want > 0 && want <= capacity-used) }
	return within(task.Booked.CPUMilli, use.CPUMilli, s.CPUMilli) &&
		within(task.Booked.MemoryBytes, use.MemoryBytes, s.MemoryBytes) &&
		within(task.Booked.DiskBytes, use.DiskBytes, s.DiskBytes)
}

func inService(gpu *events.GPU) bool {
	return gpu.Fault == "" && !gpu.Busy && gpu.Kind != events.KindPartitioned && gpu.Kind != events.KindDisplay
}

// book adds a task to the site, or with sign -1 takes it off.
func (s *Site) book(task events.Task, sign int) {
	s.Use.Tasks += sign
	if s.IsOffer {
		return
	}
	if sign > 0 {
		s.Use.Booking = s.Use.Plus(task.Booked)
	} else {
		s.Use.Booking = s.Use.Minus(task.Booked)
	}
	for _, gpu := range task.GPUs {
		s.milliByID[gpu.ID] += sign * gpu.Milli
	}
	s.alignMilli()
}

func (s *Site) alignMilli() {
	s.Use.Milli = s.Use.Milli[:0]
	for _, gpu := range s.GPUs {
		s.Use.Milli = append(s.Use.Milli, s.milliByID[gpu.ID])
	}
}

type siteKey struct {
	name    string
	isOffer bool
}

// Sites returns the nodes and offers in the order of CompareNames.
func (s *State) Sites() []*Site { return s.sites }

// Node returns the node with this name, even if it has been removed, or nil.
func (s *State) Node(name string) *Site { return s.siteByKey[siteKey{name: name}] }

// SiteOf returns the node or the offer that a task was placed on, or nil.
func (s *State) SiteOf(task events.Task) *Site {
	if task.Offer != "" {
		return s.siteByKey[siteKey{task.Offer, true}]
	}
	return s.Node(task.Node)
}

func (s *State) reportSite(key siteKey, node events.Node) *Site {
	site := s.siteByKey[key]
	if site == nil {
		site = &Site{IsOffer: key.isOffer, Removed: true, Since: s.Sequence, milliByID: map[string]int{}}
		s.siteByKey[key] = site
	}
	site.Node, site.Health, site.Revision = node, events.Ready, s.Sequence
	site.alignMilli()
	if site.Removed {
		site.Removed = false
		i, _ := slices.BinarySearchFunc(s.sites, site, func(a, b *Site) int { return CompareNames(a.Name, b.Name) })
		s.sites = slices.Insert(s.sites, i, site)
	}
	return site
}

func (s *State) removeSite(site *Site) {
	if site != nil && !site.Removed {
		site.Removed = true
		s.sites = slices.DeleteFunc(s.sites, func(other *Site) bool { return other == site })
	}
}

// CompareNames orders names by their stem and then their closing number, so that h100-2
// comes before h100-10.
func CompareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(strings.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
