package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/internal/support/json"
)

// guestResult is the supervisor's one answer about a session's process.
type guestResult struct {
	ExitCode *int   `json:"exit_code,omitempty"`
	Error    string `json:"error,omitempty"`
}

// guest is the agent's handle on a session's process.
type guest struct {
	conn     *net.UnixConn
	stderr   io.Writer
	terminal *terminal // nil on pipes
	output   sync.WaitGroup
}

// StartGuest runs a session's command beside the task's own, as one more of its processes.
func (t *Task) StartGuest(ctx context.Context, command session.Command) (session.Process, error) {
	conn, err := t.visit(ctx)
	if err != nil {
		return nil, err
	}
	g := &guest{conn: conn, stderr: command.Stderr}
	connect, opening := g.connectPipes, message{Kind: openCommand}
	if command.Terminal != nil {
		connect, opening.Kind = g.connectTerminal, openTerminal
	}
	files, err := connect(ctx, command)
	defer release(files[:]...)
	if err != nil {
		return nil, err
	}
	launch, err := encodeLaunch(launchOf(command))
	if err != nil {
		return nil, err
	}
	rights := unix.UnixRights(int(files[0].Fd()), int(files[1].Fd()), int(files[2].Fd()))
	if _, _, err := conn.WriteMsgUnix(opening.encode(), rights, nil); err != nil {
		return nil, err
	}
	_, err = conn.Write(launch)
	return g, err
}

func launchOf(command session.Command) Launch {
	switch {
	case command.SFTP:
		// This path works even for an account that may not enter the folder of berth's binary.
		return Launch{Argv: []string{"/proc/self/exe", session.SFTPCommand}, Env: command.Env}
	case len(command.Args) > 0:
		return Launch{Argv: command.Args, Env: command.Env}
	}
	// The script's $0 is the shell that was found.
	return Launch{Argv: []string{cmp.Or(command.Script, `exec "$0"`)}, Shell: true, Env: command.Env}
}

func (g *guest) connectPipes(ctx context.Context, command session.Command) (files [3]*os.File, err error) {
	var stdin *os.File
	files[0], stdin, err = os.Pipe()
	if err != nil {
		return files, err
	}
	context.AfterFunc(ctx, func() { release(stdin) })
	go func() {
		defer release(stdin)
		_, _ = io.Copy(stdin, command.Stdin) // the command need not read it
	}()
	for i, to := range []io.Writer{command.Stdout, command.Stderr} {
		var from *os.File
		from, files[i+1], err = os.Pipe()
		if err != nil {
			return files, err
		}
		context.AfterFunc(ctx, func() { release(from) })
		g.output.Go(func() { _, _ = io.Copy(to, from) }) // the user may have gone
	}
	return files, nil
}

func (g *guest) connectTerminal(ctx context.Context, command session.Command) (files [3]*os.File, err error) {
	var device *os.File
	g.terminal, device, err = newTerminal(*command.Terminal)
	if err != nil {
		return files, err
	}
	context.AfterFunc(ctx, func() { release(g.terminal.File) })
	go func() { _, _ = io.Copy(g.terminal.File, command.Stdin) }()
	g.output.Go(func() { g.terminal.copyTo(command.Stdout) })
	return [3]*os.File{device, device, device}, nil
}

func (g *guest) Resize(size session.Size) {
	if g.terminal != nil {
		g.terminal.resize(size)
	}
}

func (g *guest) Signal(name string) {
	if number := unix.SignalNum("SIG" + name); number != syscall.Signal(0) {
		_, _ = g.conn.Write(message{Kind: sendSignal, A: uint32(number)}.encode()) // it may have exited
	}
}

func (g *guest) Wait() (int, error) {
	answer, _ := io.ReadAll(g.conn) // one that is cut short is no JSON
	if g.terminal != nil {
		g.terminal.drain()
	}
	g.output.Wait()
	var result guestResult
	switch {
	case json.Unmarshal(answer, &result) != nil:
		return 0, errors.New("the task has ended")
	case result.ExitCode == nil:
		return 0, errors.New(result.Error)
	case result.Error != "":
		_, _ = fmt.Fprintf(g.stderr, "berth: %s\n", result.Error)
	}
	return *result.ExitCode, nil
}
