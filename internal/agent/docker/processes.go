package docker

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"strconv"
	"strings"

	moby "github.com/moby/moby/client"

	"github.com/berth/berth/internal/agent/signals"
)

// Processes is the signals.Table of a container. It works through the image's shell, since the
// agent may be in a container itself, or have no right to signal the container's user.
type Processes struct {
	Address, Container string
	// withWrapper also lists the shell that berth has put around a script.
	withWrapper bool
}

// initPID is Docker's init, which passes each signal on to the command's whole process group.
const initPID = 1

// listScript prints its argument and a dot after each process. Without cat it prints nothing.
const listScript = `command -v cat >/dev/null || exit
for p in /proc/[0-9]*; do cat $p/cmdline $p/status; printf %s. "$1"; done`

// List implements signals.Table. In an image without sh and cat it finds only init, which takes any signal.
func (c Processes) List(ctx context.Context) (task []signals.Process, err error) {
	separator := rand.Text()
	printed, err := c.run(ctx, listScript, separator)
	if err != nil {
		return nil, err
	}
	// The script's own arguments have the separator, but not the dot.
	end := separator + "."
	if !strings.Contains(printed, end) {
		return []signals.Process{{PID: initPID, Caught: ^signals.Set(0)}}, nil
	}
	children := map[int][]signals.Process{}
	for text := range strings.SplitSeq(printed, end) {
		p, alive := signals.Parse(text)
		if alive {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	// What docker exec has started does not descend from init.
	for queue := children[initPID]; len(queue) > 0; queue = append(queue[1:], children[queue[0].PID]...) {
		if c.withWrapper || !strings.Contains(queue[0].Command, shell) {
			task = append(task, queue[0])
		}
	}
	return task, nil
}

// Send implements signals.Table.
func (c Processes) Send(ctx context.Context, signal string, to []signals.Process) error {
	args := []string{signal}
	for _, p := range to {
		if p.PID == initPID {
			return NewClient(c.Address).kill(ctx, c.Container, signal)
		}
		args = append(args, strconv.Itoa(p.PID))
	}
	_, err := c.run(ctx, `kill -s "$@"`, args...)
	return err
}

// run returns what a script prints in the container, which must be running.
func (c Processes) run(ctx context.Context, script string, args ...string) (string, error) {
	client := NewClient(c.Address)
	command := moby.ExecCreateOptions{
		Cmd:          append([]string{"/bin/sh", "-c", script, "berth"}, args...),
		AttachStdout: true,
	}
	created, err := call(ctx, client, (*moby.Client).ExecCreate, c.Container, command)
	if err != nil {
		return "", err
	}
	attached, err := call(ctx, client, (*moby.Client).ExecAttach, created.ID, moby.ExecAttachOptions{})
	if err != nil {
		return "", err
	}
	frames := attached.Conn
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()
	var printed bytes.Buffer
	err = split(frames, &printed, io.Discard)
	return printed.String(), err
}
