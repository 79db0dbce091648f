package berthtest

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// IP runs iproute2's ip with the words of a formatted command.
func IP(t testing.TB, format string, args ...any) {
	t.Helper()
	command := fmt.Sprintf(format, args...)
	if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v; these tests need root and iproute2, which task e2e installs\n%s", command, err, output)
	}
}

// Namespace makes a network namespace that has only its loopback, and lasts as long as the test.
func Namespace(t testing.TB) string {
	t.Helper()
	name := "berth-test-" + strings.ToLower(rand.Text()[:10])
	IP(t, "netns add %s", name)
	t.Cleanup(func() { IP(t, "netns delete %s", name) })
	IP(t, "-netns %s link set lo up", name)
	return name
}
