package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// FleetMap has a short entry for every GPU, for the dashboard.
type FleetMap struct {
	Nodes  []MapNode `json:"nodes"`
	Owners []Owner   `json:"owners"`
}

// Owner is a job that holds GPUs. Of another team's job, a member is told only the team.
type Owner struct {
	Team string `json:"team"`
	Job  string `json:"job,omitempty"`
	Name string `json:"name,omitempty"`
	User string `json:"user,omitempty"`
}

// MapNode is a node of a FleetMap.
type MapNode struct {
	Name        string                  `json:"name"`
	Backend     string                  `json:"backend"`
	Model       string                  `json:"model,omitempty"` // of its first GPU
	Simulated   bool                    `json:"simulated,omitempty"`
	Trouble     string                  `json:"trouble,omitempty"` // in a word, why it takes no work
	Cause       string                  `json:"cause,omitempty"`
	Held        bool                    `json:"held,omitempty"` // for a queued job that the caller may see
	Reservation *events.NodeReservation `json:"reservation,omitempty"`
	Tasks       int                     `json:"tasks,omitempty"`
	GPUs        []MapGPU                `json:"gpus"`
}

// MapGPU is a device of a MapNode.
type MapGPU struct {
	State  events.GPUState `json:"state"`
	Milli  int             `json:"milli,omitempty"`  // how much of it is booked
	Owners []int           `json:"owners,omitempty"` // positions in the map's owners
	Load   *int            `json:"load,omitempty"`   // in percent
	Fault  string          `json:"fault,omitempty"`
}

// NodePage is one node in full.
type NodePage struct {
	FleetMap
	Node   events.Node                `json:"node"`
	Booked events.Booking             `json:"booked"`
	Loads  map[string]*events.GPULoad `json:"loads,omitempty"`
	Jobs   []JobRow                   `json:"jobs"`
}

// MapOfFleet draws all the nodes.
func MapOfFleet(st *state.State, caller state.Caller, loads Loads, now time.Time) FleetMap {
	return mapOf(st, caller, st.Sites(), loads, now)
}

// PageOfNode describes a node, with the jobs on it that the caller may see.
func PageOfNode(st *state.State, caller state.Caller, name string, loads Loads, now time.Time) (NodePage, error) {
	site := st.Node(name)
	if site == nil || site.Removed {
		return NodePage{}, caller.Refuse(events.CodeNotFound, "there is no node %.80q", name)
	}
	page := NodePage{
		FleetMap: mapOf(st, caller, []*state.Site{site}, loads, now),
		Node:     site.Node,
		Booked:   site.Use.Booking,
		Loads:    loads(site),
		Jobs:     []JobRow{},
	}
	page.Node.GPUs = slices.Clone(site.GPUs)
	hideUsers(&page.Node, caller)
	for _, placed := range site.Tasks {
		job := placed.Job
		if caller.Sees(job.Team) && !slices.ContainsFunc(page.Jobs, func(row JobRow) bool { return row.ID == job.ID }) {
			page.Jobs = append(page.Jobs, rowOf(st, job))
		}
	}
	return page, nil
}

func mapOf(st *state.State, caller state.Caller, sites []*state.Site, loads Loads, now time.Time) FleetMap {
	fleet := FleetMap{Nodes: make([]MapNode, 0, len(sites)), Owners: []Owner{}}
	positions := map[Owner]int{}
	positionOf := func(job *state.Job) int {
		owner := Owner{Team: job.Team}
		if caller.Sees(job.Team) {
			owner.Job = job.ID
			owner.Name = job.Name
			owner.User = job.User
		}
		if _, known := positions[owner]; !known {
			positions[owner] = len(fleet.Owners)
			fleet.Owners = append(fleet.Owners, owner)
		}
		return positions[owner]
	}
	held := map[string]bool{}
	for _, job := range st.Holding() {
		for _, name := range job.Hold.Nodes {
			held[name] = held[name] || caller.Sees(job.Team)
		}
	}
	type model struct {
		name string
		size int
	}
	spellings := map[model]string{} // working one out is slow
	for _, site := range sites {
		if site.IsOffer {
			continue
		}
		node := mapNodeOf(site, loads(site), now)
		node.Held = held[site.Name]
		if len(site.GPUs) > 0 {
			key := model{site.GPUs[0].Name, site.GPUs[0].MemoryGiB}
			if spellings[key] == "" {
				spellings[key] = cmp.Or(site.GPUs[0].Spelling(), "unknown model")
			}
			node.Model = spellings[key]
		}
		for i, job := range holders(site) {
			owner := positionOf(job)
			if !slices.Contains(node.GPUs[i].Owners, owner) {
				node.GPUs[i].Owners = append(node.GPUs[i].Owners, owner)
			}
		}
		fleet.Nodes = append(fleet.Nodes, node)
	}
	return fleet
}

func mapNodeOf(site *state.Site, loads map[string]*events.GPULoad, now time.Time) MapNode {
	node := MapNode{
		Name: site.Name, Backend: site.Backend, Simulated: site.Simulated, Reservation: nextReservation(site, now),
		Tasks: site.Use.Tasks, GPUs: make([]MapGPU, len(site.GPUs)),
	}
	switch {
	case site.Health != events.Ready:
		node.Trouble = string(site.Health)
	case site.Drained:
		node.Trouble, node.Cause = "drained", site.DrainReason
	case site.Excluded != "":
		node.Trouble, node.Cause = "excluded", site.Excluded
	case site.ProbeError != "":
		node.Trouble, node.Cause = "GPUs unread", site.ProbeError
	}
	for i := range site.GPUs {
		gpu, shown := &site.GPUs[i], &node.GPUs[i]
		shown.Milli, shown.Fault = site.Use.Milli[i], cmp.Or(gpu.Quarantine, gpu.Fault)
		shown.State, _ = gpuState(site, i, node.Reservation, now)
		if load := loads[gpu.ID]; load != nil {
			shown.Load = new(load.Percent)
		}
	}
	return node
}
