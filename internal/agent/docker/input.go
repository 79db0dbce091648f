package docker

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	moby "github.com/moby/moby/client"
	"golang.org/x/term"
)

// passInput gives the container the keeper's own standard input, which the supervisor holds.
func (k *keeper) passInput(attached moby.ContainerAttachResult) {
	input := bufio.NewReader(os.Stdin)
	_, _ = input.Peek(1) // the copy meets the same error
	k.midInput.Store(true)
	if _, err := io.Copy(attached.Conn, input); err == nil && !k.onTerminal && attached.CloseWrite() == nil {
		k.midInput.Store(false)
	}
}

// followTerminal leaves echo and Ctrl-C to the container's terminal, and keeps that at the size of the keeper's.
// The caller then calls started, since only a container that runs can be resized.
func (k *keeper) followTerminal(ctx context.Context) (started func()) {
	if !k.onTerminal {
		return func() {}
	}
	_, _ = term.MakeRaw(syscall.Stdin) // the supervisor has given it a terminal
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	follow := func() {
		defer signal.Stop(resized)
		for ctx.Err() == nil {
			if columns, rows, err := term.GetSize(syscall.Stdin); err == nil {
				size := moby.ContainerResizeOptions{Height: uint(rows), Width: uint(columns)}
				_, _ = call(ctx, k.client, (*moby.Client).ContainerResize, k.name, size) // it may have ended
			}
			select {
			case <-resized:
			case <-ctx.Done():
			}
		}
	}
	return func() { go follow() }
}
