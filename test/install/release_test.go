//go:build e2e

package install

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

// The other forms would each need a compile from nothing, as would -trimpath.
func TestTheNativeFormsOfARelease(t *testing.T) {
	const version, native = "v1.2.3-rc.1", "linux-" + runtime.GOARCH
	forms, out := []string{native}, t.TempDir()
	if runtime.GOARCH == "amd64" {
		forms = append(forms, native+"-static")
	}
	run(t, berthtest.Repository, []string{"OUT=" + out, "VERSION=" + version, "BUILD_FLAGS="}, "release/build", forms...)
	files, err := os.ReadDir(out)
	if checked := run(t, out, nil, "sha256sum", "--check", "SHA256SUMS"); err != nil || strings.Count(checked, ": OK\n") != len(files)-1 {
		t.Errorf("of %v (%v), these are checked:\n%s", files, err, checked)
	}

	for _, form := range forms {
		t.Run(form, func(t *testing.T) {
			folder, name := berthtest.New(t).Work, "berth-"+version+"-"+form
			expect(t, run(t, folder, nil, "tar", "-xvf", filepath.Join(out, name+".tar.gz")), name+"/LICENSE", name+"/completions/_berth")
			notices := run(t, folder, nil, "grep", "^====", name+"/NOTICES")
			for line := range strings.Lines(run(t, folder, nil, "go", "version", "-m", name+"/berth")) {
				if fields := strings.Fields(line); fields[0] == "dep" {
					expect(t, notices, fields[1]+"@"+fields[2])
				}
			}
			if build := expectWorks(t, filepath.Join(folder, name, "berth"), form == native); build.Version != version {
				t.Errorf("it is %+v, want %s", build, version)
			}
		})
	}
	t.Run("deb", func(t *testing.T) { tryPackage(t, filepath.Join(out, "berth_1.2.3~rc.1_"+runtime.GOARCH+".deb")) })
}
