package sim

import (
	"math"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// Result is what a simulation found.
type Result struct {
	Policy string `json:"policy"`
	Nodes  int    `json:"nodes"`
	GPUs   int    `json:"gpus"`

	Jobs     int `json:"jobs"`
	Started  int `json:"started"`
	Dropped  int `json:"dropped"` // given up before they started
	Unplaced int `json:"unplaced"`
	Rejected int `json:"rejected"`
	// Rejections has one example of each reason, and how many jobs it applies to.
	Rejections []Rejection `json:"rejections"`

	Seconds float64 `json:"seconds"` // from the first arrival to the last thing that happened
	// MeanAllocation is the percentage of GPU capacity that was booked from the first arrival to the last.
	MeanAllocation  float64 `json:"mean_allocation_percent"`
	PeakAllocation  float64 `json:"peak_allocation_percent"`
	FinalAllocation float64 `json:"final_allocation_percent"`
	// ByDemand is, for each whole percent of GPU capacity that all arrivals so far had asked
	// for, the mean allocation then. It is set only where unplaced jobs are dropped.
	ByDemand map[int]float64 `json:"allocation_percent_by_demand,omitempty"`

	Evictions       int     `json:"evictions"`
	EvictedGPUHours float64 `json:"evicted_gpu_hours"`

	Reservations *Reservations `json:"reservations,omitempty"`

	Waits     Waits   `json:"waits"`
	GangWaits Waits   `json:"gang_waits"`
	ByTeam    []Waits `json:"waits_by_team"`
	BySize    []Waits `json:"waits_by_size"`

	timeline []point
	// packing says that no job waits or ends, so that time means nothing.
	packing bool
}

// Reservations is what became of the requests for reservations. In Refusals, Jobs counts requests.
type Reservations struct {
	Granted  int             `json:"granted"`
	Refusals []Rejection     `json:"refusals"`
	GPUHours events.GPUHours `json:"gpu_hours"`
}

// Rejection is why some jobs were refused.
type Rejection struct {
	Code    events.Code `json:"code"`
	Jobs    int         `json:"jobs"`
	Example string      `json:"example"`
}

// Waits is how long a group of jobs waited for their first start, in seconds. Jobs that never started are not in it.
type Waits struct {
	Name     string  `json:"name"`
	Jobs     int     `json:"jobs"`
	Mean     float64 `json:"mean_seconds"`
	P50      float64 `json:"p50_seconds"`
	P99      float64 `json:"p99_seconds"`
	Max      float64 `json:"max_seconds"`
	GPUHours float64 `json:"gpu_hours"`

	sorted []float64
}

func (w Waits) summarize(name string) Waits {
	slices.Sort(w.sorted)
	w.Name = name
	w.Jobs = len(w.sorted)
	w.Mean = mean(w.sorted)
	w.P50 = w.percentile(50)
	w.P99 = w.percentile(99)
	w.Max = w.percentile(100)
	return w
}

// percentile is by nearest rank.
func (w Waits) percentile(percent float64) float64 {
	if len(w.sorted) == 0 {
		return 0
	}
	return w.sorted[max(0, int(math.Ceil(percent*float64(len(w.sorted))/100))-1)]
}

func mean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(max(1, len(values)))
}
