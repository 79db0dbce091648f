package gpumodel

import (
	"strings"
	"testing"
)

func TestFromLabels(t *testing.T) {
	const (
		product = "nvidia.com/gpu.product="
		memory  = " nvidia.com/gpu.memory="
		gke     = "cloud.google.com/gke-accelerator="
	)
	for _, tc := range []struct {
		labels, want string
		source       Source
		mib          int64
	}{
		{product + "NVIDIA-L4" + memory + "23034 nvidia.com/gpu.sharing-strategy=none", "L4", SourceGFD, 23034},
		{product + "NVIDIA-L4" + memory + "lots", "L4", SourceGFD, 0},
		{product + "NVIDIA-H100-NVL skypilot.co/accelerator=h100", "H100-94GB", SourceGFD, 0},
		{product + "NVIDIA-A30-MIG-1g.6gb" + memory + "5952", "A30-1g.6gb", SourceGFD, 5952},
		{product + "NVIDIA-A30-MIG-INVALID" + memory + "0", "A30-MIG-INVALID", SourceGFD, 0},
		{product + "Tesla-T4 nvidia.com/gpu.replicas=1", "T4", SourceGFD, 0},
		{product + "Tesla-T4 nvidia.com/gpu.replicas=4", "T4-SHARED", SourceGFD, 0},
		{product + "Tesla-T4 nvidia.com/gpu.sharing-strategy=mps", "T4-SHARED", SourceGFD, 0},
		{product + "NVIDIA-Graphics-Device" + memory + "183359 nebius.com/gpu-name=B200", "B200", SourceNebius, 183359},
		{gke + "nvidia-tesla-a100", "A100-40GB", SourceGKE, 0},
		{gke + "nvidia-l4 cloud.google.com/gke-gpu-sharing-strategy=time-sharing", "L4-SHARED", SourceGKE, 0},
		{gke + "nvidia-a100-80gb cloud.google.com/gke-gpu-partition-size=1g.10gb" + memory + "81920", "A100-1g.10gb", SourceGKE, 0},
		{"karpenter.k8s.aws/instance-gpu-name=a100 karpenter.k8s.aws/instance-gpu-memory=40960", "A100", SourceKarpenter, 40960},
		{"gpu.nvidia.com/class=A100_NVLINK gpu.nvidia.com/vram=40", "A100", SourceCoreWeave, 40960},
		{"skypilot.co/accelerator=a100-80gb", "A100-80GB", SourceSkyPilot, 0},
		{"k8s.amazonaws.com/accelerator=nvidia-tesla-t4", "T4", SourceEKS, 0},
		{"amd.com/gpu.product-name=AMD_Instinct_MI300_OAM amd.com/gpu.vram=192G", "MI300X", SourceAMDLabeller, 196608},
		{"beta.amd.com/gpu.product-name.AMD_Instinct_MI210=4 beta.amd.com/gpu.vram.64G=4", "MI210", SourceAMDLabeller, 65536},
		{product + "Tesla-T4 amd.com/gpu.vram=192G", "T4", SourceGFD, 0},
		{"amd.com/gpu.product-name.AMD_Instinct_MI210=1 amd.com/gpu.product-name.AMD_Instinct_MI100=1", "", "", 0},
		{"k8s.amazonaws.com/accelerator=nvidia-tesla", "", "", 0},
		{"kubernetes.io/os=linux", "", "", 0},
	} {
		labels := map[string]string{}
		for pair := range strings.FieldsSeq(tc.labels) {
			key, value, _ := strings.Cut(pair, "=")
			labels[key] = value
		}
		gpu, source, mib, ok := FromLabels(labels)
		if gpu.String() != tc.want || source != tc.source || mib != tc.mib || ok != (tc.want != "") {
			t.Errorf("%s:\n got %q from %q with %d MiB, %t\nwant %q from %q with %d MiB",
				tc.labels, gpu, source, mib, ok, tc.want, tc.source, tc.mib)
		}
	}
}
