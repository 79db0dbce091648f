package view

import (
	"iter"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Loads gives the loads that are known on a node, by GPU ID. The caller does not change them.
type Loads func(*state.Site) map[string]*events.GPULoad

// hideUsers keeps the names of a node's users from a member, since they may be of other teams.
func hideUsers(node *events.Node, caller state.Caller) {
	if !caller.Admin {
		node.ProcessUsers = nil
	}
}

// nodeFilter returns whether a query wants each site, which it must be asked in order.
func nodeFilter(q events.NodesQuery) func(*state.Site) bool {
	names := slices.Sorted(slices.Values(q.Names))
	shown := map[uint64]*state.Site{}
	return func(site *state.Site) bool {
		_, isNamed := slices.BinarySearch(names, site.Name)
		if site.IsOffer || (len(names) > 0 && !isNamed) {
			return false
		}
		if !q.Distinct {
			return true
		}
		if like := shown[site.Fingerprint]; like != nil && like.Backend == site.Backend &&
			slices.Equal(like.Supports, site.Supports) {
			return false
		}
		shown[site.Fingerprint] = site
		return true
	}
}

// Nodes is a page of the nodes.
func Nodes(st *state.State, caller state.Caller, q events.NodesQuery, loads Loads, now time.Time) events.NodesPage {
	wants := nodeFilter(q)
	heldFor := heldNodes(st, caller)
	page := events.NodesPage{Nodes: []events.NodeStatus{}, LeftOut: map[events.GPUState]int{}}
	brief := briefNodes{positions: map[string]int{}}
	bytes, last := 0, ""
	first := sort.Search(len(st.Sites()), func(i int) bool {
		return q.After == "" || state.CompareNames(st.Sites()[i].Name, q.After) > 0
	})
	var gpus []events.GPUStatus
	for _, site := range st.Sites()[first:] {
		if !wants(site) {
			continue
		}
		if bytes >= pageWeight*1024 {
			page.Next = last
			break
		}
		last = site.Name
		holding, isHeld := heldFor[site.Name]
		reservation := nextReservation(site, now)
		gpus = appendGPUs(gpus[:0], site, reservation, isHeld, now)
		switch {
		case q.Free && site.ProbeError == "" && !hasFree(gpus):
			for i := range gpus {
				page.LeftOut[gpus[i].State]++
			}
		case q.Brief:
			bytes += brief.add(&page, site, gpus, now)
		default:
			node := nodeStatus(site, caller, gpus, loads(site), now)
			node.HeldFor, node.Held, node.Reservation = holding, isHeld, reservation
			page.Nodes = append(page.Nodes, node)
			bytes += bytesOfNode(len(gpus))
		}
	}
	return page
}

// bytesOfNode is about the size of its status.
func bytesOfNode(gpus int) int { return 1024 * (1 + gpus/3) }

// appendGPUs leaves out their jobs and loads.
func appendGPUs(
	gpus []events.GPUStatus, site *state.Site, next *events.NodeReservation, isHeld bool, now time.Time,
) []events.GPUStatus {
	for i := range site.GPUs {
		gpu := events.GPUStatus{GPU: site.GPUs[i], Node: site.Name, Simulated: site.Simulated, Reservation: next}
		gpu.State, gpu.FreeMilli = gpuState(site, i, next, isHeld, now)
		gpus = append(gpus, gpu)
	}
	return gpus
}

func hasFree(gpus []events.GPUStatus) bool {
	return slices.ContainsFunc(gpus, func(gpu events.GPUStatus) bool { return gpu.State == events.GPUFree })
}

func nodeStatus(
	site *state.Site, caller state.Caller, gpus []events.GPUStatus, loadOf map[string]*events.GPULoad, now time.Time,
) events.NodeStatus {
	node := events.NodeStatus{
		Node:        site.Node,
		State:       site.Health,
		Maintenance: maintenanceOf(site, now),
		Quarantines: maps.Clone(site.Quarantines),
		Booked:      site.Use.Booking,
		Tasks:       site.Use.Tasks,
		GPUs:        append([]events.GPUStatus{}, gpus...),
	}
	node.Drained, node.DrainReason = drainOf(site, now)
	hideUsers(&node.Node, caller)
	for i := range node.GPUs {
		node.GPUs[i].Jobs, node.GPUs[i].Load = []string{}, loadOf[node.GPUs[i].ID]
	}
	for i, job := range holders(site) {
		if caller.Sees(job.Team) {
			node.GPUs[i].Jobs = append(node.GPUs[i].Jobs, job.ID)
		}
	}
	return node
}

// heldNodes has each node that is kept for queued jobs, with those of them that the caller may see.
func heldNodes(st *state.State, caller state.Caller) map[string][]string {
	heldFor := map[string][]string{}
	for _, job := range st.Holding() {
		for _, node := range job.Hold.Nodes {
			seen := heldFor[node]
			if caller.Sees(job.Team) {
				seen = append(seen, job.ID)
			}
			heldFor[node] = seen
		}
	}
	return heldFor
}

// drainOf counts a node in maintenance as drained.
func drainOf(site *state.Site, now time.Time) (drained bool, reason string) {
	if window := site.MaintenanceAt(now); window != nil && !site.Drained {
		return true, window.Maintenance.Reason
	}
	return site.Drained, site.DrainReason
}

func maintenanceOf(site *state.Site, now time.Time) (windows []events.Maintenance) {
	for _, window := range site.Maintenance {
		if window.End.After(now) {
			windows = append(windows, *window.Maintenance)
		}
	}
	return windows
}

// holders yields the jobs that hold a node's GPUs, each with the position of one.
func holders(site *state.Site) iter.Seq2[int, *state.Job] {
	return func(yield func(int, *state.Job) bool) {
		for _, placed := range site.Tasks {
			for _, gpu := range placed.Task.GPUs {
				i := site.IndexOf(gpu.ID)
				if i >= 0 && !yield(i, placed.Job) {
					return
				}
			}
		}
	}
}

func gpuState(
	site *state.Site,
	index int,
	next *events.NodeReservation,
	held bool,
	now time.Time,
) (_ events.GPUState, freeMilli int) {
	gpu, booked := &site.GPUs[index], site.Use.Milli[index]
	switch {
	case gpu.Quarantine != "":
		return events.GPUInQuarantine, 0
	case gpu.Fault != "" && (booked == 0 || !site.WholeGPUs): // its backend may not say which device is faulty
		return events.GPUFaulty, 0
	case booked >= events.WholeGPU:
		return events.GPUUsed, 0
	case !gpu.Kind.HandedOut() || !site.InService() || site.MaintenanceAt(now) != nil:
		return events.GPUUnavailable, 0
	case gpu.Busy:
		return events.GPUBusyOutside, 0
	case booked > 0:
		return events.GPUPartlyUsed, events.WholeGPU - booked
	case next != nil && !next.Start.After(now):
		return events.GPUReserved, events.WholeGPU
	case held:
		return events.GPUHeld, events.WholeGPU
	}
	return events.GPUFree, events.WholeGPU
}
