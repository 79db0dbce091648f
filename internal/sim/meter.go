package sim

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

type point struct {
	at        time.Time
	allocated float64 // percent
	queued    int
}

// meter watches a simulation.
type meter struct {
	st          *state.State
	first, last time.Time
	capacity    int64 // thousandths of a GPU
	timeline    []point

	arrivals            int
	someEnd             bool
	demand              int64
	byDemand            map[int][]float64
	rejections, refused []Rejection
}

func newMeter(st *state.State, first, last time.Time) *meter {
	m := &meter{st: st, first: first, last: last, byDemand: map[int][]float64{}, rejections: []Rejection{}}
	for _, deviceType := range st.DeviceTypes() {
		m.capacity += deviceType.Usable
	}
	return m
}

func (m *meter) allocation() float64 {
	booked := m.capacity
	for _, deviceType := range m.st.DeviceTypes() {
		booked -= deviceType.Free
	}
	return 100 * float64(booked) / float64(max(1, m.capacity))
}

func (m *meter) sample(now time.Time) {
	m.timeline = append(m.timeline, point{now, m.allocation(), m.st.Queued()})
}

func (m *meter) arrived(arrival *Arrival, refusal *events.Refusal) {
	m.arrivals++
	m.someEnd = m.someEnd || arrival.Duration != Forever || arrival.Spec.Time > 0
	m.demand += demandOf(arrival.Spec)
	percent := int(math.Round(100 * float64(m.demand) / float64(max(1, m.capacity))))
	m.byDemand[percent] = append(m.byDemand[percent], m.allocation())
	if refusal != nil {
		m.rejections = countRejection(m.rejections, refusal)
	}
}

func countRejection(rejections []Rejection, refusal *events.Refusal) []Rejection {
	i := slices.IndexFunc(rejections, func(known Rejection) bool { return known.Code == refusal.Reason.Code })
	if i < 0 {
		i = len(rejections)
		rejections = append(rejections, Rejection{Code: refusal.Reason.Code, Example: refusal.Reason.Message})
	}
	rejections[i].Jobs++
	return rejections
}

func (m *meter) reservations(now time.Time) *Reservations {
	r := &Reservations{Granted: len(m.st.Reservations()), Refusals: append([]Rejection{}, m.refused...)}
	if r.Granted+len(r.Refusals) == 0 {
		return nil
	}
	for _, reservation := range m.st.Reservations() {
		hours, sum := reservation.Hours(now), &r.GPUHours
		sum.Used += hours.Used
		sum.Lent += hours.Lent
		sum.Idle += hours.Idle
		sum.Unavailable += hours.Unavailable
	}
	return r
}

// demandOf is the GPU thousandths that a spec asks for, by each pool's first choice.
func demandOf(job events.JobSpec) (milli int64) {
	pools := job.Pools
	if len(pools) == 0 {
		pools = []events.Pool{{Nodes: job.Nodes, Resources: job.Resources}}
	}
	for _, pool := range pools {
		if choices := pool.Resources.GPU; len(choices) > 0 {
			milli += int64(pool.Size() * cmp.Or(choices[0].Milli, choices[0].Devices()*events.WholeGPU))
		} else if pool.Resources.MinVRAM.Size > 0 {
			milli += int64(pool.Size() * events.WholeGPU)
		}
	}
	return milli
}

func (m *meter) result(s *simulation) *Result {
	r := &Result{
		Policy:          cmp.Or(string(s.Policy), "berth"),
		Nodes:           len(m.st.Sites()),
		GPUs:            int(m.capacity / events.WholeGPU),
		Jobs:            m.arrivals,
		Rejected:        m.arrivals - len(s.jobs),
		Rejections:      m.rejections,
		Reservations:    m.reservations(s.now),
		Seconds:         s.now.Sub(m.first).Seconds(),
		FinalAllocation: m.allocation(),
		timeline:        m.timeline,
		packing:         s.DropUnplaced && !m.someEnd,
	}
	m.measureAllocation(r)
	if s.DropUnplaced {
		r.ByDemand = map[int]float64{}
		for percent, allocations := range m.byDemand {
			r.ByDemand[percent] = mean(allocations)
		}
	}
	m.measureWaits(r, s)
	return r
}

func (m *meter) measureAllocation(r *Result) {
	var area float64
	for i, p := range m.timeline {
		r.PeakAllocation = max(r.PeakAllocation, p.allocated)
		if i+1 < len(m.timeline) && p.at.Before(m.last) {
			area += p.allocated * m.timeline[i+1].at.Sub(p.at).Seconds()
		}
	}
	r.MeanAllocation = m.timeline[0].allocated
	if m.last.After(m.first) {
		r.MeanAllocation = area / m.last.Sub(m.first).Seconds()
	}
}

// The sizes by which waits are grouped.
const (
	noGPU = iota
	partOfGPU
	oneGPU
	fewGPUs
	manyGPUs
	severalNodes
)

var sizeNames = [...]string{"no GPU", "part of a GPU", "1 GPU", "2 to 4 GPUs", "5 GPUs or more", "several nodes"}

func sizeOf(tasks []events.Task, milli int64) int {
	switch {
	case len(tasks) > 1:
		return severalNodes
	case milli == 0:
		return noGPU
	case milli < events.WholeGPU:
		return partOfGPU
	case milli == events.WholeGPU:
		return oneGPU
	case milli <= 4*events.WholeGPU:
		return fewGPUs
	}
	return manyGPUs
}

func (m *meter) measureWaits(r *Result, s *simulation) {
	teams := map[string]*Waits{}
	sizes := [len(sizeNames)]Waits{}
	for _, job := range m.st.AllJobs() {
		gang := slices.IndexFunc(job.Attempts, func(attempt *state.Attempt) bool { return !attempt.Stage })
		if gang < 0 {
			if s.jobs[job.ID].dropped {
				r.Dropped++
			} else {
				r.Unplaced++
			}
			continue
		}
		r.Started++
		var milli int64
		var gpuHours float64
		for _, attempt := range job.Attempts {
			counts, end := map[string]int64{}, attempt.EndedAt
			state.AddGPUs(counts, attempt.Tasks, +1)
			if end.IsZero() {
				end = s.now
			}
			milli = counts[events.AnyModel]
			hours := end.Sub(attempt.PlacedAt).Hours() * float64(milli) / events.WholeGPU
			gpuHours += hours
			if attempt.Eviction != nil && attempt.RequeueKey == "" {
				r.Evictions++
				r.EvictedGPUHours += hours
			}
		}
		if teams[job.Team] == nil {
			teams[job.Team] = &Waits{}
		}
		first := job.Attempts[gang]
		for _, group := range []*Waits{&r.Waits, teams[job.Team], &sizes[sizeOf(first.Tasks, milli)]} {
			group.sorted = append(group.sorted, first.PlacedAt.Sub(job.Accepted.Time).Seconds())
			group.GPUHours += gpuHours
		}
	}
	r.Waits = r.Waits.summarize("all jobs")
	r.GangWaits = sizes[severalNodes].summarize(sizeNames[severalNodes])
	r.ByTeam, r.BySize = []Waits{}, []Waits{}
	for _, name := range slices.Sorted(maps.Keys(teams)) {
		r.ByTeam = append(r.ByTeam, teams[name].summarize(name))
	}
	for i, group := range sizes {
		if len(group.sorted) > 0 {
			r.BySize = append(r.BySize, group.summarize(sizeNames[i]))
		}
	}
}
