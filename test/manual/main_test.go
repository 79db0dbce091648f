//go:build e2e

// Package manual runs what the manual and the examples tell users to run.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

func TestMain(m *testing.M) { berthtest.Main(m) }

// newCheckout makes the test parallel, and gives it a home whose working folder has the examples.
func newCheckout(t *testing.T) *berthtest.Home {
	t.Helper()
	t.Parallel()
	home := berthtest.New(t)
	must(t, os.CopyFS(filepath.Join(home.Work, "examples"), os.DirFS(berthtest.Example(""))))
	return home
}

// addNodePackages links in those that .ci/tools installs.
func addNodePackages(t *testing.T, home *berthtest.Home) {
	t.Helper()
	program, err := exec.LookPath("validate-api")
	must(t, err)
	must(t, os.Symlink(filepath.Dir(filepath.Dir(program)), filepath.Join(home.Work, "node_modules")))
}

func bash(home *berthtest.Home, script string) berthtest.Result {
	return home.Under("bash", "-c", "set -euo pipefail\n"+script).Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
