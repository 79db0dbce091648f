package gpumodel

import (
	"strconv"
	"strings"
)

// labelFormat is one tool's way of labelling a node's GPUs.
type labelFormat struct {
	source Source
	name   string
	memory string
	// unitMiB is the unit of the memory label.
	unitMiB int64
}

// labelFormats has first what a driver on the node reported, then what a cloud
// promised, then what someone typed.
var labelFormats = []labelFormat{
	{SourceGFD, "nvidia.com/gpu.product", "nvidia.com/gpu.memory", 1},
	{SourceAMDLabeller, "amd.com/gpu.product-name", "amd.com/gpu.vram", 1024},
	{SourceAMDLabeller, "beta.amd.com/gpu.product-name", "beta.amd.com/gpu.vram", 1024},
	{SourceGKE, "cloud.google.com/gke-accelerator", "", 0},
	{SourceKarpenter, "karpenter.k8s.aws/instance-gpu-name", "karpenter.k8s.aws/instance-gpu-memory", 1},
	{SourceKarpenter, "eks.amazonaws.com/instance-gpu-name", "eks.amazonaws.com/instance-gpu-memory", 1},
	{SourceCoreWeave, "gpu.nvidia.com/class", "gpu.nvidia.com/vram", 1024},
	{SourceCoreWeave, "gpu.nvidia.com/model", "gpu.nvidia.com/vram", 1024},
	{SourceNebius, "nebius.com/gpu-name", "", 0},
	{SourceSkyPilot, "skypilot.co/accelerator", "", 0},
	{SourceEKS, "k8s.amazonaws.com/accelerator", "", 0},
}

// FromLabels identifies the GPUs of a Kubernetes node from its labels, in
// whichever format tells the most. It reports false if no label names a model,
// and for unlike AMD cards, of which a pod cannot choose one.
//
// measuredMiB is the memory of one device, or 0 if no label gives it; pass it
// to [GPU.SoldGiB]. Under the mixed MIG strategy the result describes the whole
// cards. Identify each "nvidia.com/mig-PROFILE.product" label for the slices.
func FromLabels(labels map[string]string) (gpu GPU, source Source, measuredMiB int64, ok bool) {
	for _, format := range labelFormats {
		gpu = Identify(format.source, format.value(labels, format.name))
		if gpu.Model == "" {
			continue
		}
		gpu.Shared = gpu.Shared || sharesGPUs(labels)
		measuredMiB = format.measuredMiB(labels)
		if measuredMiB == 0 && gpu.whole() {
			measuredMiB = anyMeasuredMiB(labels, gpu)
		}
		// GKE partitions cards without a trace in their name.
		slice := Identify(SourceUser, labels["cloud.google.com/gke-gpu-partition-size"])
		if slice.MIGProfile != "" && gpu.MIGProfile == "" {
			gpu.MIGProfile = slice.MIGProfile
			gpu.MemoryGiB = slice.MemoryGiB
			measuredMiB = 0
		}
		return gpu, format.source, measuredMiB, true
	}
	return GPU{}, "", 0, false
}

// value returns the label called key. AMD's labeller may instead put the value
// in the key, with a count as the label's value, once for each kind of card.
func (f labelFormat) value(labels map[string]string, key string) string {
	if f.source != SourceAMDLabeller {
		return labels[key]
	}
	var counted []string
	for label := range labels {
		rest, ok := strings.CutPrefix(label, key)
		if ok && strings.HasPrefix(rest, ".") {
			counted = append(counted, rest[1:])
		}
	}
	switch len(counted) {
	case 0:
		return labels[key]
	case 1:
		return counted[0]
	}
	return ""
}

func (f labelFormat) measuredMiB(labels map[string]string) int64 {
	if f.memory == "" {
		return 0
	}
	text, unitMiB := f.value(labels, f.memory), f.unitMiB
	if gib := sizeWord(strings.ToUpper(text)); gib > 0 {
		return int64(gib) * 1024
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return 0
	}
	return n * unitMiB
}

// anyMeasuredMiB takes the memory from another format that is about the same
// cards, or does not say which it is about.
func anyMeasuredMiB(labels map[string]string, gpu GPU) int64 {
	for _, format := range labelFormats {
		vendor := format.source.vendor()
		if vendor != "" && vendor != gpu.Vendor {
			continue
		}
		other := Identify(format.source, format.value(labels, format.name))
		mib := format.measuredMiB(labels)
		if mib > 0 && (other.Model == "" || other.Model == gpu.Model) {
			return mib
		}
	}
	return 0
}

// sharesGPUs finds the sharing that a name does not show, as when the device
// plugin renames the resource instead.
func sharesGPUs(labels map[string]string) bool {
	for _, key := range []string{"nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"} {
		n, err := strconv.Atoi(labels[key])
		if err == nil && n > 1 {
			return true
		}
	}
	for _, key := range []string{"nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy"} {
		strategy := labels[key]
		if strategy != "" && !strings.EqualFold(strategy, "none") {
			return true
		}
	}
	return false
}
