package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// sshConfig checks no host key and sends none of the user's: the proxy has proved who both ends are.
const sshConfig = `Host *.berth
  ProxyCommand env BERTH_HOME=%s %s ssh-proxy -- '%%n'
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
  PubkeyAuthentication no
  ForwardAgent no`

func (a *app) sshConfig() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh-config",
		Short: "Print the settings with which ssh, rsync and editors reach JOB.berth",
		Long: `Print the settings with which ssh, scp, sftp, rsync and editors reach any running job of yours
as JOB.berth, and its rank 2 as JOB.rank2.berth.`,
		Example: "  berth ssh-config >> ~/.ssh/config\n  ssh lab.berth",
		Args:    console.Arguments(0, 0, "no arguments"),
		RunE: func(*cobra.Command, []string) error {
			program, err := os.Executable()
			if err != nil {
				return err
			}
			home, err := filepath.Abs(client.Home(a.Getenv))
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.Out, sshConfig+"\n", quoteForSSH(home), quoteForSSH(program))
			return err
		},
	}
}

// quoteForSSH makes a path one word of a ProxyCommand, which ssh expands and then hands to a shell.
func quoteForSSH(path string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "%", "%%").Replace(path) + "'"
}

func (a *app) sshProxy() *cobra.Command {
	command := &cobra.Command{
		Use:     "ssh-proxy HOST",
		Short:   "Connect standard input and output to a job's SSH server, as berth ssh-config has ssh do",
		Example: "  ssh -o ProxyCommand='berth ssh-proxy %n' lab.berth",
		Args:    console.Arguments(1, 1, "a host like JOB.berth"),
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		q := events.SessionQuery{Job: strings.TrimSuffix(args[0], ".berth"), Purpose: "ssh"}
		if at := strings.LastIndex(q.Job, ".rank"); at > 0 {
			if rank, err := strconv.Atoi(q.Job[at+len(".rank"):]); err == nil {
				q.Job, q.Rank = q.Job[:at], rank
			}
		}
		// This is how ssh ends its proxy, and the node should hear of that at once.
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGPIPE)
		defer stop()
		conn, _, err := session.OpenStream(ctx, berth, q)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		go func() {
			_, _ = io.Copy(conn, a.In) // the other direction reports a stream that has failed
			_ = conn.Close()
		}()
		if _, err := io.Copy(a.Stdout, conn); !errors.Is(err, net.ErrClosed) && !errors.Is(err, syscall.EPIPE) {
			return err
		}
		return nil
	})
	return command
}
