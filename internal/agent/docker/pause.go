package docker

import (
	"context"
	"errors"
	"time"

	moby "github.com/moby/moby/client"
)

// stopAllTimeout keeps a container that is too busy to start a shell from holding up its pause.
const stopAllTimeout = 2 * time.Second

// Pause freezes the container, or thaws it. It is false if the daemon has not answered. A refusal is
// taken to mean that there was nothing to do, as for a container that is paused already or does not run.
func (c Processes) Pause(ctx context.Context, frozen bool) (answered bool) {
	client := NewClient(c.Address)
	if !frozen {
		_, err := call(ctx, client, (*moby.Client).ContainerUnpause, c.Container, moby.ContainerUnpauseOptions{})
		_, unsent := c.run(ctx, "kill -CONT -1")
		return !errors.Is(errors.Join(err, unsent), ErrUnreachable)
	}
	// To kill a paused container, Docker thaws it, and all but its init would run for a moment.
	stopping, cancel := context.WithTimeout(ctx, stopAllTimeout)
	defer cancel()
	_, _ = c.run(stopping, "kill -STOP -1") // the image may have no shell
	_, err := call(ctx, client, (*moby.Client).ContainerPause, c.Container, moby.ContainerPauseOptions{})
	return !errors.Is(err, ErrUnreachable)
}

// Kill ends the container, even a paused one.
func (c Processes) Kill(ctx context.Context) error {
	return NewClient(c.Address).kill(ctx, c.Container, "KILL")
}
