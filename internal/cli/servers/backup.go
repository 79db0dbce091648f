package servers

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/client"
)

func (a *app) backup() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the whole stack to a file, also while it runs",
		Long: `Write the state, the facts that are kept, the users, the secrets, the tasks' output and the settings
to a new file. It needs the stack's BERTH_HOME. The file has the stack's keys, so guard it as you do that.`,
		Example: "  berth backup /backups/berth-$(date +%F).backup",
		Args:    console.OneArgument("file to write"),
	}
	withoutOutput := command.Flags().Bool("without-output", false, "leave out what tasks have printed")
	run := a.asServices(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		return run(func(ctx context.Context, process stack.Process) error {
			summary, err := stack.Backup(ctx, process, args[0], !*withoutOutput)
			if err != nil {
				return err
			}
			return a.Result(summary,
				func() { a.Printf("wrote %s: %d jobs, as of fact %d", args[0], summary.Jobs, summary.Sequence) })
		})
	}
	return command
}

func (a *app) restore() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a stack from a backup",
		Long: `Make a stack from a backup, in a BERTH_HOME or on a NATS server that has none. It overwrites nothing.
The stack is then as it was when the backup was taken, and tasks that started later are stopped. Jobs that
may have run since are paused. Users and agents stay as the home last knew them.`,
		Example: `  BERTH_HOME=/srv/berth berth restore /backups/berth-2027-01-04.backup`,
		Args:    console.OneArgument("backup"),
	}
	homeOnly := command.Flags().
		Bool("home-only", false, "restore only the credentials and the settings, for berth init")
	run := a.asServices(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		// First, since the settings in the backup may name the server.
		summary, err := backup.RestoreHome(client.Home(a.Getenv), args[0])
		if err != nil {
			return err
		} else if *homeOnly {
			return a.Result(
				summary,
				func() {
					a.Printf("restored the credentials and the settings of %s", console.LocalTime(summary.Taken))
				},
			)
		}
		return run(func(ctx context.Context, process stack.Process) error {
			restored, err := stack.Restore(ctx, process, args[0])
			if err != nil {
				return err
			}
			return a.Result(struct {
				backup.Summary
				backup.Restored
			}{summary, restored}, func() { a.printRestored(summary, restored) })
		})
	}
	return command
}

func (a *app) printRestored(summary backup.Summary, restored backup.Restored) {
	a.Printf("restored %d jobs, as of fact %d at %s; start berth now", summary.Jobs, summary.Sequence,
		console.LocalTime(summary.Taken))
	a.Printf(
		"Jobs, secrets, reservations, teams' settings and drains are back at that time, and later jobs are forgotten.")
	a.printRestoredJobs("These may have run since, so they are paused until berth resume or berth cancel:",
		restored.Paused)
	a.printRestoredJobs("These ran then. Those that still do are taken up, and the others are paused:",
		restored.Running)
	if restored.AccountsAsOf.After(summary.Taken) {
		console.PrintLines(a.Out, "",
			"Users and agents stay as this home knew them at "+console.LocalTime(restored.AccountsAsOf)+".")
		return
	}
	console.PrintLines(a.Out, "",
		"This home knows of no later change to these accounts. Remove or rotate any that were revoked since:")
	a.PrintAccounts(restored.Accounts...)
}

func (a *app) printRestoredJobs(heading string, jobs []backup.RestoredJob) {
	const most = 50
	if len(jobs) == 0 {
		return
	}
	rows := [][]string{{"ID", "NAME", "USER", "JOBS"}}
	for _, job := range jobs[:min(len(jobs), most)] {
		rows = append(rows, []string{job.ID, job.Name, job.Team + "/" + job.User, strconv.Itoa(job.Jobs)})
	}
	console.PrintLines(a.Out, "", heading)
	a.Table("  ", rows)
	if len(jobs) > most {
		a.Printf("  and %d more, which berth jobs lists", len(jobs)-most)
	}
}
