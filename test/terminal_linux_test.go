package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/bus/bustest"
)

// onTerminal returns what a command prints to a terminal, which must be little enough for its buffer.
func onTerminal(t *testing.T, home *berthtest.Home, command string) string {
	t.Helper()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	bustest.Must(t, err)
	defer func() { _ = terminal.Close() }()
	bustest.Must(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	bustest.Must(t, err)
	bash(home, fmt.Sprintf("%s >/dev/pts/%d", command, number))
	text, _ := io.ReadAll(terminal) // it ends with an error once the other side has closed
	return strings.TrimSpace(string(text))
}

func TestEventsAreReadableOnATerminalAndJSONElsewhere(t *testing.T) {
	home := newStack(t, 1)
	home.OK("node", "drain", "node-1", "--reason", "the fan")
	const command = "berth events --type node.drained"
	contains(t, "the line", onTerminal(t, home, command), " node.drained ", " node-1 ", "by "+berthtest.User+"; the fan")
	contains(t, "the line with --json", onTerminal(t, home, command+" --json"), `"type":"berth.node.drained.v1"`)
	contains(t, "the line in a pipe", bash(home, command), `"type":"berth.node.drained.v1"`)
}
