package berthtest

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// driverSource stands in for NVIDIA's library. Each card reads its utilisation from a file.
const driverSource = `
#include <stdio.h>
#include <string.h>
static int cards[COUNT];
#define INDEX(card) ((int)((int *)card - cards))
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *s, unsigned n) { strcpy(s, "570.86.15"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **card) { *card = cards + i; return 0; }
int nvmlDeviceGetUUID(void *card, char *s, unsigned n) { sprintf(s, "GPU-%d", INDEX(card)); return 0; }
int nvmlDeviceGetName(void *card, char *s, unsigned n) { strcpy(s, "NVIDIA L4"); return 0; }
int nvmlDeviceGetMemoryInfo(void *card, unsigned long long *m) { m[0] = m[1] = 23034ULL << 20; m[2] = 500ULL << 20; return 0; }
int nvmlDeviceGetUtilizationRates(void *card, unsigned *rates) {
	char path[4096];
	snprintf(path, sizeof path, "%s/percent-%d", FOLDER, INDEX(card));
	FILE *file = fopen(path, "r");
	int found = file && fscanf(file, "%u", rates) == 1;
	if (file) fclose(file);
	return found ? 0 : 3;
}
`

// WithCards returns the home on a host whose made-up driver has an L4 for each utilisation, with the
// IDs GPU-0 and up. It needs gcc, and a berth that was built with cgo.
func (h *Home) WithCards(percents ...int) *Home {
	h.t.Helper()
	for card, percent := range percents {
		h.Write(fmt.Sprint("driver/percent-", card), strconv.Itoa(percent))
	}
	folder := h.resolve("driver")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-DCOUNT="+strconv.Itoa(len(percents)),
		"-DFOLDER="+strconv.Quote(folder), "-o", filepath.Join(folder, "libnvidia-ml.so.1"), "-x", "c", "-")
	gcc.Stdin = strings.NewReader(driverSource)
	if output, err := gcc.CombinedOutput(); err != nil {
		h.t.Fatalf("build the made-up driver with gcc: %v\n%s", err, output)
	}
	return h.With("LD_LIBRARY_PATH=" + folder)
}
