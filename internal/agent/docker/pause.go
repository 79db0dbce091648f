package docker

import (
	"context"
	"errors"
	"net/http"
)

// Pause freezes the container, or thaws it. It is false if the daemon has not answered. A refusal is
// taken to mean that there was nothing to do, as for a container that is paused already or does not run.
func (c Processes) Pause(ctx context.Context, frozen bool) (answered bool) {
	action := "/unpause"
	if frozen {
		action = "/pause"
	}
	err := NewClient(c.Address).call(ctx, onContainer(http.MethodPost, c.Container, action, nil), nil)
	return !errors.Is(err, ErrUnreachable)
}

// Kill ends the container, even a paused one.
func (c Processes) Kill(ctx context.Context) error {
	return NewClient(c.Address).kill(ctx, c.Container, "KILL")
}
