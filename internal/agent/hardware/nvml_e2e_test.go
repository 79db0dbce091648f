//go:build e2e && linux && cgo

package hardware

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// stubFunctions are the least that a read needs, for one card.
var stubFunctions = map[string]string{
	"nvmlInit_v2":                   `(void) { return INIT; }`,
	"nvmlSystemGetDriverVersion":    `(char *s, unsigned n) { strcpy(s, "390.157"); return 0; }`,
	"nvmlDeviceGetCount_v2":         `(unsigned *n) { *n = 1; return 0; }`,
	"nvmlDeviceGetHandleByIndex_v2": `(unsigned i, void **d) { static int card; *d = &card; return 0; }`,
	"nvmlDeviceGetUUID":             `(void *d, char *s, unsigned n) { strcpy(s, "GPU-stub"); return 0; }`,
	"nvmlDeviceGetName":             `(void *d, char *s, unsigned n) { strcpy(s, "Tesla K80"); return 0; }`,
	"nvmlDeviceGetMemoryInfo":       `(void *d, unsigned long long *m) { m[0] = m[1] = 11441ULL << 20; m[2] = 0; return 0; }`,
}

const stubVariable = "BERTH_TEST_NVML_STUB"

// TestStubLibraryNeverCrashesTheReader loads real shared libraries. Each gets a
// process of its own, as symbols stay bound to the first one that is loaded.
func TestStubLibraryNeverCrashesTheReader(t *testing.T) {
	if path := os.Getenv(stubVariable); path != "" {
		r := newReader(nvmlLibrary{path}, filepath.Dir(path))
		for range 2 {
			gpus, err := r.ReadGPUs(t.Context())
			for _, gpu := range gpus.Devices {
				fmt.Printf("read: %s, %s, %d MiB, driver %s\n", gpu.ID, gpu.Name, gpu.VRAMMiB, gpus.Driver)
			}
			fmt.Printf("read: %d devices, error %v\n", len(gpus.Devices), err)
		}
		return
	}

	check := func(name, without string, initCode int, extra, want string) {
		t.Run(name, func(t *testing.T) {
			child := exec.Command(os.Args[0], "-test.run=^TestStubLibraryNeverCrashesTheReader$")
			child.Env = append(os.Environ(), stubVariable+"="+buildStub(t, without, initCode, extra))
			out, err := child.CombinedOutput()
			if err != nil || strings.Count(string(out), want) != 2 {
				t.Errorf("want %q from both reads, got exit %v and:\n%s", want, err, out)
			}
		})
	}
	const card = "GPU-stub, Tesla K80, 11441 MiB, driver 390.157"
	check("no optional symbol", "", 0, "", card)
	check("unloaded between reads", "", 0, "int nvmlShutdown(void) { return 0; }", card)
	check("driver not loaded", "", 9, "", "0 devices, error <nil>")
	check("version mismatch", "", 18, "", "Driver/library version mismatch")
	for _, symbol := range slices.Sorted(maps.Keys(stubFunctions)) {
		check("without "+symbol, symbol, 0, "", "lacks "+symbol)
	}
}

func buildStub(t *testing.T, without string, initCode int, extra string) string {
	t.Helper()
	source := fmt.Sprintf("#include <string.h>\n#define INIT %d\n%s\n", initCode, extra)
	for name, rest := range stubFunctions {
		if name != without {
			source += "int " + name + rest + "\n"
		}
	}
	path := filepath.Join(t.TempDir(), "libnvidia-ml.so.1")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("building the stub library with gcc: %v\n%s", err, out)
	}
	return path
}
