package gpumodel

import (
	"fmt"
	"strings"
)

// Source says who wrote a name. It matters where the same words mean different
// things: a bare A100 has 40 GiB at Google and either size elsewhere.
type Source string

// The sources, each with a name as it would spell one.
const (
	SourceUser        Source = "user"         // a100-80g, or any spelling below
	SourceNVML        Source = "nvml"         // NVIDIA A100-SXM4-80GB
	SourceGFD         Source = "gfd"          // NVIDIA-A100-SXM4-80GB, from GPU Feature Discovery
	SourceGKE         Source = "gke"          // nvidia-tesla-a100
	SourceKarpenter   Source = "karpenter"    // a10g
	SourceCoreWeave   Source = "coreweave"    // A100_NVLINK_80GB
	SourceNebius      Source = "nebius"       // H100
	SourceVertex      Source = "vertex"       // NVIDIA_TESLA_A100
	SourceSlurm       Source = "slurm"        // nvidia_h100_80gb_hbm3_1g.10gb
	SourceLepton      Source = "lepton"       // gpu.8xh100-sxm
	SourceAMDLabeller Source = "amd-labeller" // AMD_Instinct_MI300X_OAM
	SourceAMDDriver   Source = "amd-driver"   // AMD Instinct MI300X
	SourceEKS         Source = "eks"          // nvidia-tesla-t4
	SourceSkyPilot    Source = "skypilot"     // a100-80gb
)

// Sources returns every source, [SourceUser] first.
func Sources() []Source {
	return []Source{
		SourceUser, SourceNVML, SourceGFD, SourceGKE, SourceKarpenter, SourceCoreWeave, SourceNebius,
		SourceVertex, SourceSlurm, SourceLepton, SourceAMDLabeller, SourceAMDDriver, SourceEKS, SourceSkyPilot,
	}
}

// ParseSource returns the source called kind, in any letter case. It also takes
// "gfd-derived", a driver's name put through GPU Feature Discovery's rule, as
// [SourceGFD].
func ParseSource(kind string) (Source, error) {
	if strings.EqualFold(kind, "gfd-derived") {
		return SourceGFD, nil
	}
	var kinds []string
	for _, source := range Sources() {
		if strings.EqualFold(kind, string(source)) {
			return source, nil
		}
		kinds = append(kinds, string(source))
	}
	return "", fmt.Errorf("unknown source of GPU names %q; use one of %s", kind, strings.Join(kinds, ", "))
}

// vendor returns the only vendor that s describes, if there is one.
func (s Source) vendor() string {
	switch s {
	case SourceNVML, SourceGFD, SourceCoreWeave:
		return nvidia
	case SourceAMDLabeller, SourceAMDDriver:
		return amd
	}
	return ""
}

// unwrap removes what s writes around an uppercased name, such as a count.
func (s Source) unwrap(name string) string {
	typed := s == SourceUser
	switch {
	case (typed || s == SourceLepton) && strings.HasPrefix(name, "CPU."):
		return ""
	case s == SourceLepton, typed && strings.HasPrefix(name, "GPU."): // gpu.8xh100-sxm
		name = strings.TrimPrefix(name, "GPU.")
		_, rest, ok := cutNumber(name)
		if ok && strings.HasPrefix(rest, "X") {
			return rest[1:]
		}
	case s == SourceSlurm, typed && strings.HasPrefix(name, "GPU:"): // gpu:a100:4, gres/gpu:a100=4
		name = strings.TrimPrefix(strings.TrimPrefix(name, "GRES/"), "GPU:")
		if end := strings.IndexAny(name, ":=("); end >= 0 {
			return name[:end]
		}
	case s == SourceSkyPilot: // H100:8
		name, _, _ = strings.Cut(name, ":")
	}
	return name
}
