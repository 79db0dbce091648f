//go:build e2e && linux && cgo

package browser

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// fakeDriver stands in for NVIDIA's library. It has four cards, whose utilisation is in the file LOADS.
const fakeDriver = `#include <stdio.h>
#include <string.h>
static int cards[] = {0, 1, 2, 3};
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *s, unsigned n) { strcpy(s, "570.86.15"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **d) { *d = &cards[i]; return 0; }
int nvmlDeviceGetUUID(int *d, char *s, unsigned n) { sprintf(s, "GPU-fake-%d", *d); return 0; }
int nvmlDeviceGetName(int *d, char *s, unsigned n) { strcpy(s, "NVIDIA L4"); return 0; }
int nvmlDeviceGetMemoryInfo(int *d, unsigned long long *m) { m[0] = 23034ULL << 20; m[2] = 100ULL << 20; m[1] = m[0] - m[2]; return 0; }
int nvmlDeviceGetUtilizationRates(int *d, unsigned *rates) {
	FILE *loads = fopen(LOADS, "r");
	int found = 0;
	for (int i = 0; loads && i <= *d; i++) found = fscanf(loads, "%u", rates) == 1;
	if (loads) fclose(loads);
	return found ? 0 : 3;
}
`

func TestTheMapShowsWhatTheDriverReads(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	gcc := exec.Command("gcc", "-shared", "-fPIC", `-DLOADS="`+home.Write("loads", "97 40 0")+`"`, "-o", "libnvidia-ml.so.1", "-x", "c", "-")
	gcc.Dir, gcc.Stdin = home.Work, strings.NewReader(fakeDriver)
	if output, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
	home.With("LD_LIBRARY_PATH="+home.Work).Up("--name", "gpu-host")
	home.AwaitState(home.Submit("--name", "train", "--gpu", "4", "--cpu", "0", "--", "sleep", "600"), events.Running)

	b := signedIn(t, home)
	b.sees(".node .gpus", "97 40 0")
	b.sees(".stats", "Utilisation 46%")
	b.click("a", "1 held but idle")
	for _, colour := range []string{"load-4", "load-2", "idle", "unknown"} {
		b.counts(".node .gpu."+colour, 1)
	}
	b.fits("fleet-utilisation")
	b.click(".node", "gpu-host")
	b.sees(".gpu-list", "97% 100 MB of 22.5 GB", "0% idle for", "unknown")
	b.fits("node-utilisation")
	b.open("/usage")
	b.sees("main", "None that berth knows of")
	b.choose("idle_for", "0s")
	b.sees(".idle-gpus", "train", "gpu-host", "100 MB")
	b.fits("usage-idle")

	b.press("gf")
	b.sees(".node .gpus", "97 40 0")
	home.Write("loads", "12 34 56 78")
	b.sees(".node .gpus", "12 34 56 78")
}
