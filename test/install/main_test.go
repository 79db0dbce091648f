//go:build e2e

// Package install gets berth as a user would, outside the checkout, and runs a job with each form.
package install

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/support/version"
)

func TestMain(m *testing.M) { berthtest.Main(m) }

// run runs a program that must succeed, with more entries in this process's environment, and returns all that it prints.
func run(t *testing.T, folder string, env []string, program string, args ...string) string {
	t.Helper()
	command := exec.Command(program, args...)
	command.Dir, command.Env = folder, append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output)
}

// using has a home run another binary than the harness's, which the shell takes as $0.
func using(home *berthtest.Home, binary string) *berthtest.Home {
	return home.With("INSTALLED="+binary).Under("bash", "-c", `exec "$INSTALLED" "$@"`)
}

func expect(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// expectWorks runs a job on this machine with a binary, and returns what that says of itself.
func expectWorks(t *testing.T, binary string, cgo bool) version.Build {
	t.Helper()
	home := using(berthtest.New(t), binary)
	home.Up()
	expect(t, home.OK("run", "--command", `echo "supervised by $(readlink /proc/$PPID/exe)"`), "supervised by "+binary+"\n")
	build := berthtest.JSON[version.Build](home, "version")
	if build.Cgo != cgo {
		t.Errorf("%s is %+v, want cgo to be %v", binary, build, cgo)
	}
	return build
}
