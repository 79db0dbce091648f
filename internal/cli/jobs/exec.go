package jobs

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func rankFlag(command *cobra.Command) *int {
	return command.Flags().Int("rank", 0, "the worker with this `rank` (default 0)")
}

func (a *app) exec() *cobra.Command {
	command := &cobra.Command{
		Use:   "exec JOB [flags] [-- COMMAND...]",
		Short: "Run a command or a shell inside a running job",
		Long: `Run a command inside a running job, with its account, variables, working folder, limits and GPUs.
Without a command, open a shell. The exit code is the command's, or 125 if the session fails.`,
		Example: `  berth exec llama -- nvidia-smi
  berth exec llama --rank 2 -- py-spy dump --pid 1234
  berth exec llama -it -- bash`,
		Annotations: map[string]string{console.MirrorsJob: "yes"},
	}
	rank := rankFlag(command)
	stdin := command.Flags().BoolP("stdin", "i", false, "pass standard input on")
	onTerminal := command.Flags().BoolP("tty", "t", false, "run it on a terminal, and pass standard input on")
	command.Args = func(command *cobra.Command, args []string) error {
		if dash := command.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
			return console.Usagef("give one job, and then the command after --")
		}
		return nil
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		asked := session.Command{Args: args[1:], Stdout: a.Out, Stderr: a.Err}
		isShell := len(asked.Args) == 0
		if *stdin || *onTerminal || isShell {
			asked.Stdin = a.In
		}
		if *onTerminal || (isShell && a.inputIsTerminal()) {
			asked.Terminal = new(a.terminalSize())
		}
		entered, err := session.Open(ctx, berth, events.SessionQuery{Job: args[0], Rank: *rank, Purpose: "exec"})
		if err != nil {
			return err
		}
		defer entered.Close()
		return a.runInside(entered, asked)
	})
	return command
}

func (a *app) runInside(entered *session.Client, asked session.Command) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	process, err := entered.Start(asked, a.Getenv("TERM"))
	if err != nil {
		return err
	}
	if asked.Terminal != nil {
		defer a.lendTerminal(process)()
	}
	go passSignals(signals, process, entered)
	code, err := process.Wait()
	if err != nil || code == 0 {
		return err
	}
	return &console.ExitError{Code: code, OfTask: true}
}

// passSignals ends the session at the third interrupt, for a command that ignores them or a node that is cut off.
func passSignals(signals <-chan os.Signal, process session.Process, entered *session.Client) {
	for interrupts := 0; interrupts < 3; {
		select {
		case received := <-signals:
			if received == syscall.SIGINT {
				interrupts++
			}
			go process.Signal(strings.TrimPrefix(unix.SignalName(received.(syscall.Signal)), "SIG"))
		case <-entered.Ended():
			return
		}
	}
	entered.Close()
}
