package state

import "github.com/berth/berth/pkg/events"

// Use is what is booked on a site. On an offer only Tasks counts, as each takes a whole machine.
type Use struct {
	events.Booking
	Milli []int // for each of the site's GPUs
	Tasks int
}

// With returns the use after a task is added, leaving u as it is.
func (u Use) With(site *Site, task events.Task) Use {
	u.Booking = u.Plus(task.Booked)
	return u.withGPUs(site, task, +1)
}

// Without reverses With.
func (u Use) Without(site *Site, task events.Task) Use {
	u.Booking = u.Minus(task.Booked)
	return u.withGPUs(site, task, -1)
}

func (u Use) withGPUs(site *Site, task events.Task, sign int) Use {
	if site.IsOffer {
		return Use{Tasks: u.Tasks + sign}
	}
	milli := make([]int, len(site.GPUs))
	copy(milli, u.Milli)
	for _, gpu := range task.GPUs {
		if i := site.IndexOf(gpu.ID); i >= 0 {
			milli[i] += sign * gpu.Milli
		}
	}
	u.Milli, u.Tasks = milli, u.Tasks+sign
	return u
}

// UnbookedMilli is the GPU thousandths of a site that the use leaves.
func (u Use) UnbookedMilli(site *Site) int {
	unbooked := len(site.GPUs) * events.WholeGPU
	for _, milli := range u.Milli {
		unbooked -= milli
	}
	return unbooked
}
