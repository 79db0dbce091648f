package view

import (
	"maps"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Loads gives the loads that are known on a node, by GPU ID.
type Loads func(*state.Site) map[string]*events.GPULoad

// Nodes is a page of the nodes after a name.
func Nodes(st *state.State, caller state.Caller, after string, loads Loads, now time.Time) events.NodesPage {
	jobsOn := map[[2]string][]string{} // by node and GPU
	for _, job := range st.Placed() {
		if attempt := job.Last(); caller.Sees(job.Team) && !attempt.State.Final() {
			for _, task := range attempt.Tasks {
				for _, gpu := range task.GPUs {
					key := [2]string{task.Node, gpu.ID}
					jobsOn[key] = append(jobsOn[key], job.ID)
				}
			}
		}
	}
	heldFor := map[string][]string{}
	for _, job := range st.Holding() {
		for _, node := range job.Hold.Nodes {
			if caller.Sees(job.Team) {
				heldFor[node] = append(heldFor[node], job.ID)
			}
		}
	}
	page := events.NodesPage{Nodes: []events.NodeStatus{}}
	weight := 0
	for _, site := range st.Sites() {
		if site.IsOffer || (after != "" && state.CompareNames(site.Name, after) <= 0) {
			continue
		}
		if weight >= pageWeight {
			page.Next = page.Nodes[len(page.Nodes)-1].Name
			break
		}
		node := events.NodeStatus{Node: site.Node, State: site.Health, Booked: site.Use.Booking, Tasks: site.Use.Tasks, GPUs: []events.GPUStatus{}}
		node.Drained, node.DrainReason, node.HeldFor = site.Drained, site.DrainReason, heldFor[site.Name]
		node.Reservation, node.Quarantines = nextReservation(site, now), maps.Clone(site.Quarantines)
		loadOf := loads(site)
		for i, gpu := range site.GPUs {
			status := events.GPUStatus{GPU: gpu, Node: site.Name, Simulated: site.Simulated, Jobs: append([]string{}, jobsOn[[2]string{site.Name, gpu.ID}]...)}
			status.State, status.FreeMilli = gpuState(site, i)
			status.Load = loadOf[gpu.ID]
			if status.Reservation = node.Reservation; status.State == events.GPUFree && node.Reservation != nil && !node.Reservation.Start.After(now) {
				status.State = events.GPUReserved
			}
			node.GPUs = append(node.GPUs, status)
		}
		page.Nodes = append(page.Nodes, node)
		weight += 1 + len(node.GPUs)/3
	}
	return page
}

func gpuState(site *state.Site, index int) (_ events.GPUState, freeMilli int) {
	gpu, booked := site.GPUs[index], site.Use.Milli[index]
	switch {
	case gpu.Quarantine != "":
		return events.GPUInQuarantine, 0
	case gpu.Fault != "":
		return events.GPUFaulty, 0
	case booked >= events.WholeGPU:
		return events.GPUUsed, 0
	case !gpu.Kind.HandedOut() || !site.InService():
		return events.GPUUnavailable, 0
	case gpu.Busy:
		return events.GPUBusyOutside, 0
	case booked > 0:
		return events.GPUPartlyUsed, events.WholeGPU - booked
	}
	return events.GPUFree, events.WholeGPU
}
