package docker

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/agent/signals"
)

// stopStepTimeout keeps a container that is too busy to list its processes from holding up its stop.
const stopStepTimeout = 10 * time.Second

// terminate returns once the first processes have had SIGTERM, which is when the grace begins.
func (k *keeper) terminate() {
	stop := signals.Stop{Table: Processes{Address: k.client.address, Container: k.name, withWrapper: true}}
	try := func(step func(context.Context) (bool, error)) (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), stopStepTimeout)
		defer cancel()
		return step(ctx)
	}
	handled, err := try(stop.Begin)
	for errors.Is(err, ErrUnreachable) && k.client.Ping(context.Background()) != nil {
		time.Sleep(RetryPause)
		handled, err = try(stop.Begin)
	}
	if !handled || err != nil {
		k.send("TERM")
		k.send("CONT") // a stopped process cannot act on SIGTERM
		return
	}
	go func() {
		for done := false; !done; done, _ = try(stop.Continue) { // after an error, it is tried again
			time.Sleep(2 * RetryPause)
		}
	}()
}

// killAfter is cut short by the keeper's exit.
func (k *keeper) killAfter(grace time.Duration) {
	time.Sleep(grace)
	k.send("KILL")
}

// send insists, since a signal is refused while the container has yet to start.
func (k *keeper) send(signal string) {
	for k.client.kill(context.Background(), k.name, signal) != nil {
		time.Sleep(RetryPause)
	}
}
