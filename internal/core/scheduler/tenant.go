package scheduler

import (
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// tenant is a task that is on a site or is going to be, with all that a search asks of most tenants.
type tenant struct {
	state.PlacedTask
	within  *state.Reservation
	since   time.Time
	end     time.Time // zero without a time limit
	leaving bool      // it has been told to stop
	fixed   bool      // this round has put it there, so this round does not evict it
	exit    exit      // as the search under way sees it

	preemptible bool
	priority    int
	weight      int64 // what the task counts towards a fair share
	booked      events.Booking
	shares      []deviceShare
	// These are of all the tasks of a job that is placed.
	jobWeight int64
	jobTasks  int
}

type deviceShare struct{ at, milli int }

func newTenant(site *state.Site, job *state.Job, task *events.Task) tenant {
	t := tenant{
		PlacedTask: state.PlacedTask{Job: job, Task: task}, preemptible: job.Spec.Preemptible, priority: job.Priority(),
		weight: state.FairShareCost([]events.Task{*task}),
	}
	if site.IsOffer {
		return t // it has a machine to itself
	}
	t.booked = task.Booked
	for _, gpu := range task.GPUs {
		if at := site.IndexOf(gpu.ID); at >= 0 {
			t.shares = append(t.shares, deviceShare{at, gpu.Milli})
		}
	}
	return t
}

func placedTenant(site *state.Site, placed state.PlacedTask) tenant {
	job, attempt := placed.Job, placed.Job.Last()
	t := newTenant(site, job, placed.Task)
	t.jobWeight, t.jobTasks = state.FairShareCost(attempt.Tasks), len(attempt.Tasks)
	t.within, t.since = attempt.Reservation, attempt.StartedAt
	if t.since.IsZero() {
		t.since = attempt.PlacedAt
	}
	if job.State == events.Stopping {
		t.leaving, t.end = true, attempt.StoppingAt.Add(job.Grace())
	} else if job.Spec.Time > 0 {
		t.end = t.since.Add(time.Duration(job.Spec.Time))
	}
	return t
}

// shift adds the tenant to a use in place, or with sign -1 takes it off.
func (t *tenant) shift(use *state.Use, sign int) {
	use.Tasks += sign
	use.CPUMilli += int64(sign) * t.booked.CPUMilli
	use.MemoryBytes += int64(sign) * t.booked.MemoryBytes
	use.DiskBytes += int64(sign) * t.booked.DiskBytes
	for _, share := range t.shares {
		use.Milli[share.at] += sign * share.milli
	}
}

// roll lists the tenants that the state has on each site, by the site's position.
type roll []rolled

type rolled struct {
	changed uint64 // the site's, as of which it holds
	tenants []tenant
	sketch  *sketch
}

func (r *roll) of(site *state.Site) *rolled {
	if missing := site.Position + 1 - len(*r); missing > 0 {
		*r = append(*r, make([]rolled, missing)...)
	}
	known := &(*r)[site.Position]
	if known.changed != site.Changed {
		*known = rolled{changed: site.Changed, tenants: make([]tenant, len(site.Tasks))}
		for i, placed := range site.Tasks {
			known.tenants[i] = placedTenant(site, placed)
		}
		known.sketch = sketchOf(site, site.Use, known.tenants)
		known.sketch.twins = twinsOf(site, known.tenants)
	}
	return known
}
