package placement

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// packing scores a fit by its loss: the GPU capacity that it makes unusable for the jobs to come. The
// idea is that of fragmentation gradient descent (Weng et al., USENIX ATC 2023). This version
// learns the task sizes from past jobs, also charges for GPUs that are left without the CPU, memory
// or disk to be used, and charges for taking a model that other jobs will insist on.
type packing struct {
	workload
	sample   sample
	scarcity []int64  // by device type, in units for each thousandth taken
	override LossFunc // if set, it replaces all the rest
	// due brings the packing up to date. It waits for the first fit to be scored, since a full fleet has none.
	due func()
}

func (k *packing) catchUp() {
	if k.due != nil {
		k.due()
		k.due = nil
	}
}

// LossFunc scores a fit by the thousandths of CPU and GPU that it leaves free on its node. Lower is better.
type LossFunc func(cpuLeft, gpuLeft int64) int64

// unit is one thousandth of a GPU in a loss. Rounding any coarser throws away what tells nodes apart.
const unit = 1 << 16

// maxPressure is the pressure at which a model counts as scarce as can be.
const maxPressure = 3 * unit

// updateScarcity works from each device type's pressure: how much of it the jobs that take only
// some types would want if the workload went on until the fleet was full, over how much of it is free.
func (k *packing) updateScarcity(st *state.State) {
	deviceTypes := st.DeviceTypes()
	var allFree int64
	for _, deviceType := range deviceTypes {
		allFree += deviceType.Free
	}
	pressures := append(k.scarcity[:0], make([]int64, len(deviceTypes))...)
	for _, demand := range k.restricted {
		free := int64(1)
		for _, at := range demand.deviceTypes {
			free += deviceTypes[at].Free
		}
		for _, at := range demand.deviceTypes {
			pressures[at] = min(maxPressure, pressures[at]+demand.share*allFree/free)
		}
	}
	k.scarcity = pressures
	for at, pressure := range pressures {
		k.scarcity[at] = 8 * pressure * pressure / unit
	}
}

// scarcityCost is the loss for taking so much of a device type.
func (k *packing) scarcityCost(deviceType, milli int) int64 {
	if milli == 0 {
		return 0
	}
	k.catchUp()
	return k.scarcity[deviceType] * int64(milli)
}

// freeCapacity is what a node has left for the jobs to come.
type freeCapacity struct {
	events.Booking
	milli       []int // of each device, or 0 if it is out of service
	deviceTypes []int
	totalMilli  int

	// waste caches the result of packing.waste, for the packing in wasteBy.
	waste   int64
	wasteBy *packing
}

func freeIn(r *room) freeCapacity {
	capacity := events.Booking{CPUMilli: r.CPUMilli, MemoryBytes: r.MemoryBytes, DiskBytes: r.DiskBytes}
	free := freeCapacity{
		Booking:     capacity.Minus(r.used.Booking),
		milli:       make([]int, len(r.GPUs)),
		deviceTypes: r.DeviceTypes,
	}
	for at := range r.GPUs {
		if r.GPUs[at].InService() {
			free.milli[at] = events.WholeGPU - r.bookedMilli(at)
			free.totalMilli += free.milli[at]
		}
	}
	return free
}

// lossOf returns how much a fit adds to its node's waste. For a share of a GPU it tries each device
// that differs from the others, and puts the best in the fit.
func (k *packing) lossOf(pool *Pool, f *fit, free *freeCapacity) (least int64) {
	if k.override != nil {
		return k.override(free.CPUMilli-f.booked.CPUMilli, int64(free.totalMilli-f.milli))
	}
	k.catchUp()
	if free.wasteBy != k {
		free.waste, free.wasteBy = k.waste(free), k
	}
	buffer := make([]int, 0, usualGPUs)
	if !pool.HasGPUs() || pool.choices[f.choice].Count > 0 {
		return k.wasteAfter(pool, f, free, pool.pickDevices(f, buffer)) - free.waste
	}
	devices := pool.usableDevices(f, buffer)
	for i, at := range devices {
		if i > 0 && free.areAlike(at, devices[i-1]) {
			continue
		}
		loss := k.wasteAfter(pool, f, free, devices[i:i+1]) - free.waste
		if i == 0 || loss < least {
			least = loss
			f.device = at + 1
			f.deviceType = free.deviceTypes[at]
			f.milli = pool.milliOn(f, at)
		}
	}
	return least
}

func (c *freeCapacity) areAlike(a, b int) bool {
	return c.milli[a] == c.milli[b] && c.deviceTypes[a] == c.deviceTypes[b]
}

// wasteAfter is a node's waste once a fit has taken these devices.
func (k *packing) wasteAfter(pool *Pool, f *fit, before *freeCapacity, devices []int) int64 {
	after := freeCapacity{
		Booking:     before.Minus(f.booked),
		milli:       append(make([]int, 0, usualGPUs), before.milli...),
		deviceTypes: before.deviceTypes,
		totalMilli:  before.totalMilli,
	}
	for _, at := range devices {
		milli := pool.milliOn(f, at)
		after.milli[at] -= milli
		after.totalMilli -= milli
	}
	return k.waste(&after)
}

// waste is how much of a node's free GPU capacity the next jobs are expected to be unable to use, in units.
func (k *packing) waste(free *freeCapacity) (waste int64) {
	total := int64(free.totalMilli)
	if total == 0 {
		return 0
	}
	for at, deviceType := range free.deviceTypes {
		if slices.Index(free.deviceTypes, deviceType) == at {
			waste += k.fragmentation(free, deviceType)
		}
	}
	// The further CPU, memory or disk fall short of what the free GPUs need, the surer those are stranded.
	supplied := min(
		suppliedMilli(total, free.CPUMilli, k.perGPU.CPUMilli),
		suppliedMilli(total, free.MemoryBytes, k.perGPU.MemoryBytes),
		suppliedMilli(total, free.DiskBytes, k.perGPU.DiskBytes),
	)
	stranded := total - supplied
	return waste + stranded*stranded*unit/total
}

// suppliedMilli is how many of so many GPU thousandths an amount of another resource is enough for.
func suppliedMilli(milli, amount, perGPU int64) int64 {
	amount = max(0, amount)
	if perGPU <= 0 || amount/perGPU > milli/events.WholeGPU {
		return milli
	}
	// Whole GPUs and the rest are worked out apart, so that nothing overflows.
	return min(milli, amount/perGPU*events.WholeGPU+amount%perGPU/max(1, perGPU/events.WholeGPU))
}

// fragmentation is the free capacity of one device type that a task drawn from the workload could not use.
func (k *packing) fragmentation(free *freeCapacity, deviceType int) int64 {
	devices := make([]int, 0, usualGPUs) // the free thousandths of each
	total := 0
	for at, milli := range free.milli {
		if milli > 0 && free.deviceTypes[at] == deviceType {
			devices = append(devices, milli)
			total += milli
		}
	}
	slices.Sort(devices)
	unusable := unit * int64(total)
	// The sizes are sorted by their share of a GPU, so each can use only devices that the one before could.
	for i := range k.sizes[deviceType] {
		size := &k.sizes[deviceType][i]
		for len(devices) > 0 && devices[0] < size.milli {
			total -= devices[0]
			devices = devices[1:]
		}
		if len(devices) == 0 {
			break
		}
		if len(devices) >= size.devices && size.booked.CPUMilli <= free.CPUMilli &&
			size.booked.MemoryBytes <= free.MemoryBytes && size.booked.DiskBytes <= free.DiskBytes {
			unusable -= size.weight * int64(total)
		}
	}
	return unusable
}
