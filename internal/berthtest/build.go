// Package berthtest drives the built berth binary as a user would. Each test gets a home
// and an environment of its own, and no process outlives it.
//
//	func TestMain(m *testing.M) { berthtest.Main(m) }
//
//	home := berthtest.New(t)
//	up := home.Up("--fleet", home.Write("fleet.yaml", fleet))
//	id := home.Submit("--", "sleep", "600")
//	home.AwaitState(id, events.Running)
//	up.Kill(syscall.SIGKILL)
//
// Read home.go first.
package berthtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	// The test cache does not see the sources of a binary that a test builds, only imports.
	_ "github.com/berth/berth/internal/cli"
)

// Binary is the path of the berth binary, once Main has built it.
var Binary string

// Repository is the root of the module, once Main has found it.
var Repository string

// Main builds berth, runs a package's tests and exits. Call it from TestMain.
func Main(m *testing.M) {
	folder, err := os.MkdirTemp("", "berth-binary-")
	if err == nil {
		err = build(folder)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "build berth:", err)
	}
	_ = os.RemoveAll(folder) // it is in the temporary folder in any case
	os.Exit(code)
}

func build(folder string) (err error) {
	Repository, err = moduleRoot()
	if err != nil {
		return err
	}
	Binary = filepath.Join(folder, "berth")
	if other := os.Getenv("BERTH_TEST_BINARY"); other != "" { // to see a test fail on an earlier release
		return os.Symlink(other, Binary)
	}
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return goBuild("-race", "-o", Binary, "./cmd/berth")
	}
	return goBuild("-o", Binary, "./cmd/berth")
}

// natsServer is built without the race detector, which would report the server's own race between a reload and a login.
var natsServer = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(Binary), "stock", "nats-server")
	return path, goBuild("-o", path, "github.com/nats-io/nats-server/v2")
})

func goBuild(args ...string) error {
	command := exec.Command("go", append([]string{"build", "-buildvcs=false"}, args...)...)
	command.Dir = Repository
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

func moduleRoot() (string, error) {
	folder, err := os.Getwd()
	for err == nil {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			return folder, nil
		}
		if parent := filepath.Dir(folder); parent != folder {
			folder = parent
		} else {
			err = fmt.Errorf("no go.mod above the test's folder")
		}
	}
	return "", err
}

// Example returns the path of a file under examples.
func Example(name string) string { return filepath.Join(Repository, "examples", name) }
