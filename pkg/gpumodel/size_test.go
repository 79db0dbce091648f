package gpumodel

import "testing"

func TestSoldSize(t *testing.T) {
	for _, tc := range []struct {
		name string
		mib  int64
		want int
	}{
		{"H100", 81559, 80}, {"H100", 95830, 94}, {"H100", 97871, 96}, {"H200", 143771, 141},
		{"A10", 23028, 24}, {"T4", 15360, 16}, {"L40S", 46068, 48}, {"K80", 11441, 12},
		{"A100", 40960, 40}, {"RTX3080", 10240, 10}, {"B200", 183359, 180}, {"B300", 275040, 288},
		{"H200-1g.18gb", 16384, 18}, {"A100-3g.39gb", 40192, 39}, {"A10-12Q", 11514, 12},
		// No measurement.
		{"L4", 0, 24}, {"A100", 0, 0}, {"GB10", 0, 0}, {"X900-288GB", 0, 288}, {"", 0, 0}, {"L4", -1, 24},
		// The measurement wins over a name that cannot explain it.
		{"A10", 11514, 12}, {"A100-80GB", 40960, 40}, {"H100-NVL", 81559, 80}, {"RTX4090", 49140, 48},
		{"MI250X", 65520, 64},
		// Unknown cards.
		{"X900", 23028, 24}, {"X900", 11264, 11}, {"X900", 81559, 80}, {"X900", 22528, 22},
		{"X900", 90 * 1024, 90}, {"X900", 275040, 269}, {"X900", 1700, 1}, {"X900", 512, 0},
	} {
		if got := Identify(SourceUser, tc.name).SoldGiB(tc.mib); got != tc.want {
			t.Errorf("%q with %d MiB is sold as %d GiB, want %d", tc.name, tc.mib, got, tc.want)
		}
	}
}

func TestUnknownCardIsNeverMuchOverstated(t *testing.T) {
	previous := 0
	for mib := int64(1024); mib < 400*1024; mib += 7 {
		got := GPU{Model: "X900"}.SoldGiB(mib)
		if ratio := float64(got) * 1024 / float64(mib); ratio > 1.08 || int64(got) < mib/1024*99/100 || got < previous {
			t.Fatalf("%d MiB is sold as %d GiB, and slightly less as %d", mib, got, previous)
		}
		previous = got
	}
}

func TestH100IsTheSameCardFromEverySource(t *testing.T) {
	labelled, _, labelledMiB, _ := FromLabels(map[string]string{
		"karpenter.k8s.aws/instance-gpu-name": "h100", "karpenter.k8s.aws/instance-gpu-memory": "81920",
	})
	for _, tc := range []struct {
		gpu GPU
		mib int64
	}{
		{Identify(SourceNVML, "NVIDIA H100 80GB HBM3"), 81559},
		{labelled, labelledMiB},
		{Identify(SourceLepton, "gpu.8xh100-sxm"), 0},
	} {
		if got := tc.gpu.SoldGiB(tc.mib); tc.gpu.Model != "H100" || got != 80 {
			t.Errorf("%#v is sold as %d GiB, want an H100 of 80", tc.gpu, got)
		}
	}
}
