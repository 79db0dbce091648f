package scheduler_test

// These tests restate in berth's terms the resource cases of Lilypad's matcher
// (github.com/Lilypad-Tech/lilypad, pkg/solver/matcher), and inputs that its rules misjudge.

import (
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestOfferMustCoverEveryResourceAndEqualAmountsDo(t *testing.T) {
	w := newWorld(t)
	w.offer("one", cards(1, "name: RTX 3090, vram: 24576MiB"), 1, priced(10), func(offer *events.Offer) {
		offer.CPUMilli, offer.MemoryBytes, offer.DiskBytes = 1000, 1024<<20, 2924295844659
	})
	for _, job := range []string{
		needs("gpu: 1, cpu: 1, memory: 1024MB, disk: 2924295844659B"),
		needs("min_vram: 20000MB"), needs("min_vram: 24576MB"),
		needs("gpu: 1, disk: 1000000000000B"), needs("gpu: 1, disk: 0"),
		needs("gpu: 1") + "\nmax_price: 11", needs("gpu: 1") + "\nmax_price: 10",
	} {
		w.wantNow(job, "one:0")
	}
	w.wantNow(needs("cpu: 1"), "one")

	for resources, want := range map[string]events.Reason{
		"cpu: 2":               {Code: events.CodeCPU, Need: 2000, Have: 1000, Unit: "millicores"},
		"gpu: 2":               {Code: events.CodeGPUCount, Need: 2, Have: 1, Unit: "gpus"},
		"memory: 2048MB":       {Code: events.CodeMemory, Need: 2048 << 20, Have: 1024 << 20, Unit: "bytes"},
		"min_vram: 40000MB":    {Code: events.CodeVRAM, Need: 40000 << 20, Have: 24576 << 20, Unit: "bytes"},
		"disk: 4000000000000B": {Code: events.CodeDisk, Need: 4000000000000, Have: 2924295844659, Unit: "bytes"},
		"disk: 2924295844660B": {Code: events.CodeDisk, Need: 2924295844660, Have: 2924295844659, Unit: "bytes"},
	} {
		got := w.wantRefused(needs(resources), events.Never, want.Code, "1 offer: ")
		want.Message, want.Pool, want.Node, want.Nodes = got.Message, "worker", "one", 1
		if got != want {
			t.Errorf("%s\ngot  %+v\nwant %+v", resources, got, want)
		}
	}
	w.wantRefused("max_price: 9", events.Never, events.CodePrice, "dearer than max_price; the cheapest, one, costs 10 an hour")
}

func TestOfferWithoutGPUsMeetsNoVRAM(t *testing.T) {
	w := newWorld(t)
	w.offer("plain", noGPUs, 1)
	w.wantRefused(needs("min_vram: 8192MB"), events.Never, events.CodeGPUModel, "no GPUs")
}

func TestCheaperOfferWinsAndThenTheOlder(t *testing.T) {
	for _, c := range []struct {
		older, newer int
		want         string
	}{{10, 5, "a-newer"}, {10, 10, "z-older"}, {5, 10, "z-older"}} {
		w := newWorld(t)
		w.offer("z-older", noGPUs, 1, priced(c.older))
		w.offer("a-newer", noGPUs, 1, priced(c.newer))
		w.wantNow("", c.want)
		w.wantNow("max_price: 20", c.want)
	}
}

func TestEveryCardMustMeetTheMinimumVRAM(t *testing.T) {
	w := newWorld(t, node("two-models", cards(1, a100)+cards(1, t4)), node("two-sizes", cards(1, a100s)+cards(1, a100)))
	w.wantRefused(needs("gpu: 2, min_vram: 80GB"), events.Never, events.CodeVRAM, "two-sizes, has larger GPUs, but would also have to use one with 40GB")
	w.wantRefused(needs("gpu: 2, min_vram: 80GB"), events.Never, events.CodeGPUCount, "two-models, has 1 that would do")
	w.wantNow(needs("gpu: 2, min_vram: 40GB"), "two-sizes:0,1")
}

func TestOneLargeCardIsNotFourSmallOnes(t *testing.T) {
	w := newWorld(t, node("n", cards(1, h200)))
	w.wantRefused(needs("gpu: 4, min_vram: 16GB"), events.Never, events.CodeGPUCount, "needs 4 on one node, and the nearest, n, has 1 H200")
}

func TestOneGPUJobLeavesTheOtherSeven(t *testing.T) {
	w := newWorld(t, node("n", cards(8, h100)))
	w.run(needs("gpu: 1"), "n:0")
	w.run(needs("gpu: 7"), "n:1,2,3,4,5,6,7")
}

func TestMemoryIsComparedInOneUnit(t *testing.T) {
	w := newWorld(t, node("n", noGPUs, "cpu: 8, memory: 17179869184B"))
	w.wantRefused(needs("memory: 65536MB"), events.Never, events.CodeMemory, "needs 64GB, and the nearest, n, has 16GB")
}

func TestAnotherVendorsCardDoesNotStandInForANamedModel(t *testing.T) {
	w := newWorld(t, node("n", cards(1, "name: AMD Instinct MI300X")))
	w.wantRefused(needs("gpu: NVIDIA H100, min_vram: 80GB"), events.Never, events.CodeGPUModel, "other model (MI300X)")
}

func TestGigabytesAreAsSoldAndMegabytesAsMeasured(t *testing.T) {
	w := newWorld(t, node("n", cards(1, "name: NVIDIA L4, vram: 23034MiB")))
	w.wantNow(needs("min_vram: 24GB"), "n:0")
	w.wantNow(needs("min_vram: 23034MB"), "n:0")
	w.wantRefused(needs("min_vram: 24576MB"), events.Never, events.CodeVRAM, "has 24GB (L4, 23034 MiB measured)")
}

func TestTwoJobsThatPreferOneOfferGetOneEach(t *testing.T) {
	w := newWorld(t)
	w.offer("cheap", noGPUs, 1, priced(1))
	w.offer("dear", noGPUs, 1, priced(2))
	first, second, third := w.Submit(""), w.Submit(""), w.Submit("")
	w.round()
	w.wantAt(first, "cheap")
	w.wantAt(second, "dear")
	w.wantAt(third, "")
}

func TestJobAimedAtAMachineIsCheckedLikeAnyOther(t *testing.T) {
	w := newWorld(t, node("small", cards(1, t4), roomy, "labels: {host: small}"), node("large", cards(8, h100)))
	w.wantRefused(needs("gpu: 2")+"\nnode_labels: {host: small}", events.Never, events.CodeGPUCount, "small, has 1 T4")
}
