package docker

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	moby "github.com/moby/moby/client"

	"github.com/berth/berth/internal/session"
)

const (
	// shellScript runs bash, or else sh, with its arguments.
	shellScript = `if command -v bash >/dev/null; then exec bash "$@"; else exec /bin/sh "$@"; fi`
	// sftpScript needs the image's own server, since berth's binary may not run on the image's libraries.
	sftpScript = `for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh; do
	if [ -x $server/sftp-server ]; then exec $server/sftp-server; fi
done
echo "berth: the job's image has no sftp-server; use berth cp, or add OpenSSH's sftp-server to the image" >&2
exit 127`
	// signalScript finds a session's processes by a variable, since Docker cannot signal what it has executed.
	signalScript = `for p in /proc/[0-9]*; do
	case $(tr '\0' ' ' <$p/environ) in *"$2"*) kill -s "$1" ${p#/proc/};; esac
done`
	// unlikelyKeys replaces Ctrl-P Ctrl-Q, on which Docker would detach, and for which it holds each Ctrl-P back.
	unlikelyKeys = "ctrl-^,ctrl-],ctrl-^,ctrl-]"

	signalTimeout = 10 * time.Second
	exitPoll      = 5 * time.Millisecond
)

// guest is a session's process in a container.
type guest struct {
	ctx      context.Context
	in       Processes
	id       string
	command  session.Command
	attached moby.ExecAttachResult
	exited   atomic.Bool
}

// StartGuest runs a session's command in the container, with its user, environment and working folder.
// The command's last variable must be unique to it.
func (c Processes) StartGuest(ctx context.Context, command session.Command) (session.Process, error) {
	client := NewClient(c.Address)
	options := moby.ExecCreateOptions{
		Cmd: argsOf(command), Env: command.Env, DetachKeys: unlikelyKeys,
		AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}
	if size := command.Terminal; size != nil {
		options.TTY = true
		options.ConsoleSize = moby.ConsoleSize{Height: uint(size.Rows), Width: uint(size.Columns)}
	}
	created, err := call(ctx, client, (*moby.Client).ExecCreate, c.Container, options)
	if err != nil {
		return nil, err
	}
	g := &guest{ctx: ctx, in: c, id: created.ID, command: command}
	g.attached, err = call(ctx, client, (*moby.Client).ExecAttach, g.id,
		moby.ExecAttachOptions{TTY: options.TTY, ConsoleSize: options.ConsoleSize})
	if err != nil {
		return nil, err
	}
	if options.TTY {
		g.Resize(*command.Terminal) // Docker before 23 ignores ConsoleSize
	}
	context.AfterFunc(ctx, func() {
		g.Signal("HUP")
		g.attached.Close()
	})
	go func() {
		_, _ = io.Copy(g.attached.Conn, command.Stdin) // the command need not read it
		if !options.TTY {
			_ = g.attached.CloseWrite()
		}
	}()
	return g, nil
}

func argsOf(command session.Command) []string {
	switch {
	case command.SFTP:
		return []string{"/bin/sh", "-c", sftpScript}
	case len(command.Args) > 0:
		return command.Args
	case command.Script != "":
		return []string{"/bin/sh", "-c", shellScript, "berth", "-c", command.Script}
	}
	return []string{"/bin/sh", "-c", shellScript}
}

func (g *guest) Resize(size session.Size) {
	options := moby.ExecResizeOptions{Height: uint(size.Rows), Width: uint(size.Columns)}
	_, _ = call(g.ctx, NewClient(g.in.Address), (*moby.Client).ExecResize, g.id, options) // it may have exited
}

func (g *guest) Signal(name string) {
	if g.exited.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(g.ctx), signalTimeout)
	defer cancel()
	_, _ = g.in.run(ctx, signalScript, name, g.command.Env[len(g.command.Env)-1]) // the container may have gone
}

func (g *guest) Wait() (_ int, err error) {
	if g.command.Terminal != nil {
		_, err = io.Copy(g.command.Stdout, g.attached.Reader)
	} else {
		err = split(g.attached.Reader, g.command.Stdout, g.command.Stderr)
	}
	// Docker may end the output a moment before it knows the exit code.
	for client := NewClient(g.in.Address); err == nil; time.Sleep(exitPoll) {
		var found moby.ExecInspectResult
		found, err = call(g.ctx, client, (*moby.Client).ExecInspect, g.id, moby.ExecInspectOptions{})
		if err == nil && !found.Running {
			g.exited.Store(true)
			return found.ExitCode, nil
		}
	}
	return 0, err
}
