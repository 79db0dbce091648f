package capacity

import (
	"cmp"
	"slices"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// A card counts as a display card if it is this small and the node has another that is this many times larger.
// The same card alone, as in a laptop, is used for jobs.
const (
	displayCardMaxGiB = 4
	displayCardRatio  = 4
)

// UnknownModel is the model of a working device whose name holds none, as with a driver
// that is older than the card. Only a faulty device can have no model at all.
const UnknownModel = "UNKNOWN"

// Describe says what each of a machine's devices is. It runs in the probe rather than in
// agents, so that upgrading the server teaches the whole fleet a new card.
func Describe(machine events.Machine) events.Machine {
	machine.GPUs = slices.Clone(machine.GPUs)
	largest := 0
	for i := range machine.GPUs {
		gpu := &machine.GPUs[i]
		// SourceUser accepts the spellings of drivers, labels and fleet files alike.
		named := gpumodel.Identify(gpumodel.SourceUser, gpu.Name)
		gpu.Model = named.Model
		gpu.MemoryGiB = named.SoldGiB(gpu.VRAMMiB)
		if gpu.Fault == "" {
			gpu.Model = cmp.Or(gpu.Model, UnknownModel)
		}
		gpu.Profile = cmp.Or(named.MIGProfile, named.VGPUProfile)
		gpu.Unified = gpu.Unified || named.Unified
		gpu.Kind = kindOf(*gpu, named)
		largest = max(largest, gpu.MemoryGiB)
	}
	for i := range machine.GPUs {
		gpu := &machine.GPUs[i]
		small := gpu.MemoryGiB > 0 && gpu.MemoryGiB <= displayCardMaxGiB
		if gpu.Kind == events.KindCard && small && largest >= displayCardRatio*gpu.MemoryGiB {
			gpu.Kind = events.KindDisplay
		}
	}
	return machine
}

func kindOf(gpu events.GPU, named gpumodel.GPU) events.GPUKind {
	switch {
	case gpu.Partitioned || named.MIGProfile == "invalid":
		return events.KindPartitioned
	case named.Shared:
		return events.KindSlot
	case gpu.Parent != "" || (named.MIGProfile != "" && named.VGPUProfile == ""):
		return events.KindMIG
	case gpu.Virtual || named.VGPUProfile != "":
		return events.KindVGPU
	}
	return events.KindCard
}
