package lepton

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// host is a node as offers count it. What berth's own jobs have is free, since the matcher books that itself.
type host struct {
	*node
	gpu         gpumodel.GPU
	total, free room
}

// room is an amount of a node.
type room struct{ gpus, cpuMilli, memoryMiB int }

func roomOf(gpus, cores, memoryMiB float64) room {
	// A card of which someone has a part is not free.
	return room{int(gpus + 1e-6), int(math.Round(cores * 1000)), int(memoryMiB)}
}

// holds is how many of something go in it.
func (r room) holds(need room) int {
	most := math.MaxInt32
	for _, pair := range [][2]int{{r.gpus, need.gpus}, {r.cpuMilli, need.cpuMilli}, {r.memoryMiB, need.memoryMiB}} {
		if pair[1] > 0 {
			most = min(most, max(0, pair[0])/pair[1])
		}
	}
	return most
}

func (v *inventory) hosts(o owner) (hosts []host) {
	for i := range v.nodes {
		n := &v.nodes[i]
		has := n.Spec.Resource
		h := host{node: n, total: roomOf(has.GPU.Total, has.CPU.Total, has.Memory.Total)}
		h.gpu = gpumodel.Identify(gpumodel.SourceUser, cmp.Or(has.GPU.Product, v.Spec.GPUProduct))
		for _, work := range n.Status.Workloads {
			if o.keyIn(metadata{ID: work.ID, Name: work.Name}) != "" {
				has.GPU.Allocated, has.CPU.Allocated, has.Memory.Allocated = has.GPU.Allocated-work.GPUs, has.CPU.Allocated-work.CPU, has.Memory.Allocated-work.Memory
			}
		}
		if left := func(a amount) float64 { return max(0, a.Total-max(0, a.Allocated)) }; n.usable() {
			h.free = roomOf(left(has.GPU), left(has.CPU), left(has.Memory))
		}
		hosts = append(hosts, h)
	}
	return hosts
}

// offersOf makes an offer of each shape on the unreserved nodes, and two for each reservation:
// on its nodes, and for jobs that spill, on those and the unreserved ones together.
func (w *Workspace) offersOf(v inventory, o owner, now time.Time) (offers []events.Offer) {
	all := v.hosts(o)
	isReserved := func(h host) bool {
		return slices.ContainsFunc(v.reservations, func(r reservation) bool { return !r.isOver(now) && slices.Contains(r.Status.Nodes, h.Metadata.ID) })
	}
	// A reserved node counts as taken, since a job that needs it can run once the reservation ends.
	open, unreserved := slices.Clone(all), slices.DeleteFunc(slices.Clone(all), isReserved)
	for i := range open {
		if isReserved(open[i]) {
			open[i].free = room{}
		}
	}
	for _, s := range v.shapes {
		hosts := open
		if len(unreserved) == 0 && s.Spec.GPUs == 0 {
			hosts = all // Lepton may keep only their GPUs, and a stage has nowhere else to go
		}
		if offer, has := w.offerOf(v, s, v.name(), hosts); has {
			offers = append(offers, offer)
		}
	}
	for _, r := range v.reservations {
		if r.useless(w.settings.TokenOwner, now) != "" {
			continue
		}
		own, summary := r.hostsAmong(all, now)
		for _, s := range v.shapes {
			inside, has := w.offerOf(v, s, v.name()+"/"+summary.ID, own)
			if !has {
				continue
			}
			inside.Terms.Reservation, inside.Excluded = summary, r.awaits(now)
			offers = append(offers, inside)
			if wide, _ := w.offerOf(v, s, v.name()+"/"+summary.ID, slices.Concat(own, unreserved)); wide.Limit > inside.Limit && s.Spec.GPUs > 0 {
				wide.Name, wide.Terms.Requires, wide.Terms.Reservation, wide.Excluded = wide.Name+"/spill", events.FeatureSpill, summary, inside.Excluded
				offers = append(offers, wide)
			}
		}
	}
	return offers
}

// hostsAmong returns a reservation's nodes. Those that it has yet to get are like the group's largest, and not free.
func (r *reservation) hostsAmong(all []host, now time.Time) (own []host, summary *events.CloudReservation) {
	own = slices.DeleteFunc(slices.Clone(all), func(h host) bool { return !slices.Contains(r.Status.Nodes, h.Metadata.ID) })
	size := min(len(all), cmp.Or(r.Spec.ApprovedNodes, r.Status.Count, r.Spec.DesiredNodes))
	summary = r.summary()
	switch {
	case r.Status.Phase == "PendingApproval":
		summary.State = events.ReservationIsPending
	case r.awaits(now) != "":
		summary.State = events.ReservationIsUpcoming
	case len(own) < size || slices.ContainsFunc(own, func(h host) bool { return !h.usable() }):
		summary.State = events.ReservationIsDegraded
	default:
		summary.State = events.ReservationIsOpen
	}
	for len(own) < size {
		missing := slices.MaxFunc(all, func(a, b host) int { return cmp.Compare(a.total.gpus, b.total.gpus) })
		missing.free = room{}
		own = append(own, missing)
	}
	summary.GPUs = map[string]int{}
	for _, h := range own {
		if h.total.gpus > 0 {
			summary.GPUs[h.gpu.Model] += h.total.gpus
		}
	}
	return own, summary
}

// unfit says why berth cannot offer a shape in a group, if it cannot.
func (s *shape) unfit(group string) string {
	switch is := s.Spec; {
	case is.NodeGroupID != "" && is.NodeGroupID != group:
		return "it is another node group's"
	case len(is.ListableIn) > 0 && !slices.Contains(is.ListableIn, "job"):
		return "it is not for jobs"
	case is.GPUs != math.Trunc(is.GPUs) || (is.GPUFraction > 0 && is.GPUFraction < 1):
		return "it has a part of a GPU"
	case is.GPUs <= 0 && is.CPU <= 0:
		return "it has neither GPUs nor cores"
	}
	return ""
}

// need is what one of the shape takes of a node. Lepton's own shapes with GPUs book little else.
func (s *shape) need() room {
	if s.Spec.GPUs > 0 && (s.Spec.Adaptive || s.Spec.NodeGroupID == "") {
		return roomOf(s.Spec.GPUs, 0, 0)
	}
	return roomOf(s.Spec.GPUs, s.Spec.CPU, s.Spec.MemoryMiB)
}

func (s *shape) suits(h host) bool {
	if s.Spec.GPUs == 0 || s.Spec.GPUType == "" {
		return true
	}
	wanted := gpumodel.Identify(gpumodel.SourceUser, s.Spec.GPUType)
	return h.gpu.Model == "" || (wanted.Model == h.gpu.Model && (wanted.MemoryGiB == h.gpu.MemoryGiB || wanted.MemoryGiB == 0 || h.gpu.MemoryGiB == 0))
}

// offerOf counts a shape on some nodes. Offers with the same place draw on one quota of GPUs, or of cores.
func (w *Workspace) offerOf(v inventory, s shape, place string, hosts []host) (offer events.Offer, has bool) {
	need := s.need()
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h host) bool { return !s.suits(h) })
	fitting := slices.DeleteFunc(slices.Clone(hosts), func(h host) bool { return h.total.holds(need) == 0 })
	if len(fitting) == 0 || s.unfit(v.Metadata.ID) != "" {
		return offer, false
	}
	offer.Machine = w.machineOf(v.nodeGroup, s, place, fitting)
	unit, counted := "thousandths of a core", func(r room) int { return r.cpuMilli }
	if need.gpus > 0 {
		unit, counted = cmp.Or(fitting[0].gpu.String(), "GPUs"), func(r room) int { return r.gpus }
	}
	quota := &events.Quota{Name: unit + " in " + place, Each: counted(need)}
	for _, h := range hosts {
		offer.Limit += h.total.holds(need)
		offer.Terms.Taken += h.total.holds(need) - h.free.holds(need)
		quota.Limit += counted(h.total)
		quota.Taken += counted(h.total) - counted(h.free)
	}
	offer.Terms.Quota = quota
	if need.gpus == 0 {
		// Others' use of cores changes all the time and hardly ever matters, and Taken has it where it does.
		quota.Taken = 0
	}
	return offer, true
}

// machineOf describes one of a shape. What the shape leaves open is its part of the smallest of the nodes.
func (w *Workspace) machineOf(group nodeGroup, s shape, place string, hosts []host) events.Machine {
	m := w.settings.Machine(place + "/" + s.id())
	m.Supports = []string{events.FeatureImage, events.FeatureMounts, events.FeatureSHM}
	m.Lacks = map[string]string{events.FeatureProcess: "Lepton runs only images"}
	for name, volume := range w.volumes {
		if !group.has(volume) {
			m.Lacks[events.FeatureVolume+name] = fmt.Sprintf("the node group %s has no storage %s", group.name(), volume.From)
		}
	}
	m.Price = cmp.Or(w.settings.Prices[s.id()], w.settings.Prices[s.Spec.Name])
	m.Terms.Pins = map[string][]string{
		groupPin: slices.Compact([]string{group.Metadata.ID, group.name()}),
		shapePin: slices.Compact([]string{s.id(), cmp.Or(s.Spec.Name, s.id())}),
	}
	m.CPUMilli, m.MemoryBytes, m.DiskBytes = math.MaxInt64, math.MaxInt64, math.MaxInt64
	for i, h := range hosts {
		has, part := h.Spec.Resource, s.Spec.CPU/h.Spec.Resource.CPU.Total
		if s.Spec.GPUs > 0 {
			part = s.Spec.GPUs / has.GPU.Total
		}
		amount := func(listed, ofNode, unit float64) int64 {
			if ofNode > 0 && (listed == 0 || s.Spec.Adaptive) {
				listed = part * ofNode
			}
			return int64(math.Round(listed * unit))
		}
		m.CPUMilli = min(m.CPUMilli, amount(s.Spec.CPU, has.CPU.Total, float64(events.Core)))
		m.MemoryBytes = min(m.MemoryBytes, amount(s.Spec.MemoryMiB, has.Memory.Total, float64(events.MB)))
		m.DiskBytes = min(m.DiskBytes, amount(s.Spec.DiskGiB, float64(has.Disk.TotalBytes)/float64(events.GB), float64(events.GB)))
		var cuda events.Version
		_ = cuda.UnmarshalText([]byte(has.System.CUDA)) // one that cannot be read is not known
		if i == 0 || cuda.Compare(m.CUDA) < 0 {
			m.CUDA = cuda
		}
	}
	gpu := events.GPU{Name: s.Spec.GPUType}
	if gpumodel.Identify(gpumodel.SourceUser, gpu.Name).MemoryGiB == 0 {
		gpu.Name = cmp.Or(hosts[0].gpu.String(), gpu.Name)
		if hosts[0].gpu.MemoryGiB == 0 {
			gpu.VRAMMiB = int64(s.Spec.VRAMMiB)
		}
	}
	for gpu.Index = 0; gpu.Index < int(s.Spec.GPUs); gpu.Index++ {
		gpu.ID = fmt.Sprint("gpu", gpu.Index)
		m.GPUs, m.Terms.Pins[gpuPin] = append(m.GPUs, gpu), []string{"some"}
	}
	return m
}
