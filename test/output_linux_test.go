package test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

func TestAShortageOfFileDescriptorsOnlyDelaysOutput(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	id := home.Submit("--command", "echo before; "+untilFile("short")+"; echo during; "+untilFile("over")+"; echo after")
	home.AwaitState(id, events.Running)

	var limit unix.Rlimit
	natstest.Must(t, unix.Prlimit(up.PID(), unix.RLIMIT_NOFILE, nil, &limit))
	natstest.Must(t, unix.Prlimit(up.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	home.Write("short", "")
	up.AwaitOutput("too many open files")
	natstest.Must(t, unix.Prlimit(up.PID(), unix.RLIMIT_NOFILE, &limit, nil))
	home.Write("over", "")

	home.OK("wait", id)
	equal(t, "the output", home.OK("logs", id), "before\nduring\nafter\n")
}
