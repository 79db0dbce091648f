package test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// onTerminal returns what a command prints to a terminal, which must be little enough for its buffer.
func onTerminal(t *testing.T, home *berthtest.Home, command string) string {
	t.Helper()
	terminal, device := openTerminal(t)
	bash(home, command+" >"+device)
	text, _ := io.ReadAll(terminal) // it ends with an error once the other side has closed
	return strings.TrimSpace(string(text))
}

func openTerminal(t *testing.T) (reader *os.File, device string) {
	t.Helper()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	natstest.Must(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	natstest.Must(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	natstest.Must(t, err)
	return terminal, fmt.Sprintf("/dev/pts/%d", number)
}

func TestEventsAreReadableOnATerminalAndJSONElsewhere(t *testing.T) {
	home := newStack(t, 1)
	home.OK("node", "drain", "node-1", "--reason", "the fan")
	const command = "berth events --type node.drained"
	contains(t, "the line", onTerminal(t, home, command), " node.drained ", " node-1 ", "by "+berthtest.User+"; the fan")
	contains(t, "the line with --json", onTerminal(t, home, command+" --json"), `"type":"berth.node.drained.v1"`)
	contains(t, "the line in a pipe", bash(home, command), `"type":"berth.node.drained.v1"`)
}

func TestWaitShowsAnArraysProgressOnATerminal(t *testing.T) {
	home := newStack(t, 1)
	home.OK("submit", "--name", "grid", "--array", "0-3%1", "--command", "[ $BERTH_ARRAY_INDEX = 0 ] || "+untilFile("release"))
	home.AwaitState("grid[1]", events.Running)
	terminal, device := openTerminal(t)
	waiting := home.Under("bash", "-c", "berth wait grid >"+device+" 2>&1").Start()
	screen := bufio.NewReader(terminal)
	first, err := screen.ReadString('q')
	natstest.Must(t, err)
	contains(t, "the first line", first, "grid [#####---------------] 1/4: 1 succeeded, 1 running, 2 q")
	home.Write("release", "")
	waiting.Wait()
	rest, _ := io.ReadAll(screen)
	contains(t, "the last", string(rest), " succeeded: 4 succeeded\r\n")
}
