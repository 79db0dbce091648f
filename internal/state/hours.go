package state

import (
	"time"

	"github.com/berth/berth/pkg/events"
)

// meterReservations brings the hours of a site's reservations up to the newest fact, before the site changes.
func (s *State) meterReservations(site *Site) {
	for _, r := range site.Reservations {
		if !r.Start.Before(s.clock) {
			break
		}
		r.addHours(&r.hours, site, s.clock)
	}
	site.meteredAt = s.clock
}

// addHours adds what has become of a site's GPUs since it last changed.
func (r *Reservation) addHours(hours *events.GPUHours, site *Site, now time.Time) {
	length := Earliest(now, r.End).Sub(Latest(site.meteredAt, r.Start)).Hours() / events.WholeGPU
	if length <= 0 {
		return
	}
	for _, tenant := range site.Tasks {
		kind := &hours.Lent
		if tenant.Job.Last().Reservation == r {
			kind = &hours.Used
		}
		for _, gpu := range tenant.Task.GPUs {
			*kind += length * float64(gpu.Milli)
		}
	}
	for i := range site.GPUs {
		if gpu, free := &site.GPUs[i], length*float64(events.WholeGPU-site.Use.Milli[i]); gpu.InService() && site.InService() {
			hours.Idle += free
		} else if gpu.Kind.HandedOut() {
			hours.Unavailable += free
		}
	}
}

// Hours says what has become of the reservation's GPUs up to a time, and how much is left.
func (r *Reservation) Hours(now time.Time) events.GPUHours {
	hours := r.hours
	if !r.Over() {
		for _, site := range r.Nodes {
			r.addHours(&hours, site, now)
		}
		hours.Remaining = float64(CountGPUs(r.Nodes)[events.AnyModel]) * max(0, r.End.Sub(Latest(now, r.Start)).Hours())
	}
	return hours
}

// ReservedHours returns the GPU-hours that each team's reservations have to come.
func (s *State) ReservedHours(now time.Time) map[string]float64 {
	byTeam := map[string]float64{}
	for _, r := range s.calendar {
		byTeam[r.Team] += r.Hours(now).Remaining
	}
	for _, left := range s.ReleasedUses(now) {
		byTeam[left.Team] += float64(left.GPUs[events.AnyModel]) * left.Until.Sub(now).Hours()
	}
	return byTeam
}

// BookableHours is how long a team's members can book the whole fleet for, unless the team has a cap of its own.
const BookableHours = 72

// BookableGPUHours is the default cap on what a team's members can have reserved.
func (s *State) BookableGPUHours() int { return BookableHours * s.InstalledGPUs(events.AnyModel) }

// InstalledGPUs counts the devices of a model, or of AnyModel, on the fleet's nodes.
func (s *State) InstalledGPUs(model string) (gpus int) {
	for _, sort := range s.DeviceTypes() {
		if sort.GPU.Kind.HandedOut() && (model == events.AnyModel || model == sort.GPU.Model) {
			gpus += int(sort.Installed / events.WholeGPU)
		}
	}
	return gpus
}

// ReleasedUse is what a job still has of a reservation that was released under it.
type ReleasedUse struct {
	Team  string
	GPUs  map[string]int
	Until time.Time
}

// ReleasedUses count against their teams' limits, or releasing early would be a way round those.
func (s *State) ReleasedUses(now time.Time) (remnants []ReleasedUse) {
	for _, r := range s.reservations {
		if r.Release == nil || !r.End.After(now) {
			continue
		}
		for _, job := range r.jobs {
			if !s.IsPlaced(job.ID) || job.Last().Reservation != r || !job.GoneBy(now).After(now) {
				continue
			}
			left := ReleasedUse{Team: r.Team, GPUs: map[string]int{}, Until: job.GoneBy(now)}
			for _, task := range job.Last().Tasks {
				for _, gpu := range task.GPUs {
					left.GPUs[gpu.Model]++
					left.GPUs[events.AnyModel]++
				}
			}
			remnants = append(remnants, left)
		}
	}
	return remnants
}

// CountGPUs counts the devices that sites hand out, by model and under AnyModel.
func CountGPUs(sites []*Site) map[string]int {
	counts := map[string]int{}
	for _, site := range sites {
		for i := range site.GPUs {
			if gpu := &site.GPUs[i]; gpu.Kind.HandedOut() && gpu.Model != "" {
				counts[gpu.Model]++
				counts[events.AnyModel]++
			}
		}
	}
	return counts
}

// Earliest returns the earlier of two times, of which a zero one means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
