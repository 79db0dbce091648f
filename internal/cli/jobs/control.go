package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/cli/specflags"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) cancel() *cobra.Command {
	command := &cobra.Command{
		Use:   "cancel [JOB...]",
		Short: "Cancel jobs",
		Long: "Cancel jobs. Their tasks get SIGTERM, and SIGKILL after the grace period; " +
			"berth wait waits for that." + selectorHelp,
		Example: `  berth cancel llama-sft
  berth cancel 'grid[100-199]'
  berth cancel --tag sweep-12 --state queued`,
	}
	selected := selectJobs(command)
	command.Flags().BoolVar(&selected.All, "all", false, "all of your jobs")
	force := command.Flags().Bool("force", false, "kill the tasks at once, also those that are in their grace period")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		if selected.All && len(args) > 0 {
			return console.Usagef("--all means all of your jobs, and %s only one; keep one of the two", args[0])
		}
		query := selected.Query(events.ForChange)
		// Without a name or a tag, all that has ever ended would be listed too.
		query.Arrays = true
		query.All = selected.Name != "" || selected.Tag != ""
		rows, err := berth.Jobs(ctx, query)
		refusal, ok := errors.AsType[*events.Refusal](err)
		if ok && selected.All && refusal.Reason.Code == events.CodeNotFound && selected.Node == "" {
			a.Notef("there is nothing to cancel")
			return a.Result([]events.Job{}, func() {})
		} else if err != nil {
			return err
		}
		if _, err := berth.CancelAll(ctx, selected.Selector, *force); err != nil {
			return err
		}
		for _, job := range rows {
			if job.State.Final() && len(rows) == len(args) {
				a.Notef("job %s has already ended, so there is nothing to cancel", job.ID)
			}
		}
		return a.printSelected(ctx, berth, selected, rows, true)
	})
	return command
}

func (a *app) update() *cobra.Command {
	command := &cobra.Command{
		Use:   "update [JOB...]",
		Short: "Change jobs' time limit or priority",
		Long: "Change jobs' time limit or priority, within their team's limits. A running job's limit still " +
			"counts from its start." + selectorHelp,
		Example: "  berth update llama-sft --time 18h --priority 40",
	}
	selected, flags := selectJobs(command), command.Flags()
	flags.String("time", "", "the new time `limit`, or none")
	flags.Int("priority", 0, "the new priority: a `number` from 0 to 100")
	command.PreRunE = func(*cobra.Command, []string) error {
		if !flags.Changed("time") && !flags.Changed("priority") {
			return console.Usagef("there is nothing to change; give --time or --priority")
		}
		return nil
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		limit, err := console.GivenDuration(flags, "time")
		if err != nil {
			return err
		}
		if !selected.isOne() {
			applied, err := berth.UpdateAll(ctx, selected.Selector, limit, console.GivenInt(flags, "priority"))
			return a.printApplied(applied, console.Locate(err, console.FlagPositions(flags)), "changed", "ended")
		}
		updated, err := berth.Update(ctx,
			events.JobUpdate{ID: args[0], Time: limit, Priority: console.GivenInt(flags, "priority")})
		if err != nil {
			return console.Locate(err, console.FlagPositions(flags))
		}
		job, err := berth.Job(ctx, updated.ID)
		if err != nil {
			return err
		}
		a.Warn(updated.Warnings)
		return a.Result(job, func() {
			if isArray(job) && limit == nil {
				a.Printf("every member of %s that has not ended has priority %d", shortReference(job), updated.Priority)
			} else if isArray(job) {
				a.Printf("every member of %s that has not ended has the time limit %s", shortReference(job),
					console.LimitOrNone(updated.Time))
			} else {
				a.Printf("%s has priority %d and the time limit %s", job.ID, updated.Priority,
					console.LimitOrNone(updated.Time))
			}
		})
	})
	return command
}

type selectorCall func(*client.Client, context.Context, events.Selector) (*events.RequestApplied, error)

// control completes a command that makes one request about the selected jobs. Done says what it has
// done to them, and skipped what those are that it passes over.
func (a *app) control(command *cobra.Command, call selectorCall, done, skipped string) *cobra.Command {
	command.Long += selectorHelp
	selected := selectJobs(command)
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		applied, err := call(berth, ctx, selected.Selector)
		return a.printApplied(applied, err, done, skipped)
	})
	return command
}

func (a *app) pause() *cobra.Command {
	return a.control(&cobra.Command{
		Use:   "pause [JOB...]",
		Short: "Keep jobs in the queue until they are resumed",
		Long: "Keep jobs in the queue until they are resumed. One that has started runs on, " +
			"and is held if it comes back to the queue.",
		Example: "  berth pause grid",
	}, (*client.Client).Pause, "paused", "ended")
}

func (a *app) resume() *cobra.Command {
	return a.control(&cobra.Command{
		Use:     "resume [JOB...]",
		Short:   "Let paused jobs start",
		Long:    "Let paused jobs start.",
		Example: "  berth resume 'grid[0-9]'",
	}, (*client.Client).Resume, "resumed", "ended")
}

func (a *app) requeue() *cobra.Command {
	return a.control(&cobra.Command{
		Use:   "requeue [JOB...]",
		Short: "Stop running jobs, and queue them again",
		Long: "Stop running jobs with their grace period, and queue them again at no cost in retries. For one " +
			"that has ended, use berth rerun.",
		Example: "  berth requeue llama-sft\n  berth requeue --node h100-2",
	}, (*client.Client).Requeue, "requeued", "not running")
}

func (a *app) signal() *cobra.Command {
	command := &cobra.Command{
		Use:     "signal [JOB...] SIGNAL",
		Short:   "Send running jobs a signal",
		Long:    "Send a signal to the program of each task of running jobs." + selectorHelp,
		Example: "  berth signal llama-sft USR1\n  berth signal --tag sweep-12 USR1",
	}
	selected := selectorFlags(command)
	var signal events.Signal
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give a job, and then a signal like USR1")
		}
		if err := signal.UnmarshalText([]byte(args[len(args)-1])); err != nil {
			return err
		}
		return selected.require(command, args[:len(args)-1])
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		applied, err := berth.Signal(ctx, selected.Selector, signal)
		return a.printApplied(applied, err, "sent "+string(signal)+" to", "not running")
	})
	return command
}

func (a *app) printApplied(applied *events.RequestApplied, err error, done, skipped string) error {
	if err != nil {
		return err
	}
	a.Warn(applied.Warnings)
	text := done + " " + countJobs(applied.Changed)
	if applied.Skipped > 0 {
		text += fmt.Sprintf("; %s: %d", skipped, applied.Skipped)
	}
	if applied.Changed == 0 {
		return errors.Join(a.Result(applied, func() {}), errors.New(text))
	}
	return a.Result(applied, func() { a.Printf("%s", text) })
}

func countJobs(count int) string {
	if count == 1 {
		return "1 job"
	}
	return fmt.Sprintf("%d jobs", count)
}

func (a *app) rerun() *cobra.Command {
	command := &cobra.Command{
		Use:   "rerun [JOB...]",
		Short: "Run jobs again that have ended, and print the new IDs",
		Long: `Submit a new job in place of each one that has ended, with the same spec and variables but for
what the flags change. Members stay within their array, and take their index's place in it.` + selectorHelp,
		Example: "  berth rerun grid --failed --memory 64GB\n  berth rerun 'grid[4]'",
	}
	selected := selectJobs(command)
	failed := command.Flags().Bool("failed", false, "only those that have failed")
	table := slices.DeleteFunc(specflags.SpecFlagTable(),
		func(f specflags.Flag) bool {
			return slices.Contains([]string{"name", "tags", "array", "sweep", "files"}, f.Key)
		})
	changes := specflags.ForTable(a.App, command, table, "a `file` of keys that replace the spec's own")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		request := events.JobRerun{Target: events.Target{Select: selected.Selector}, Failed: *failed}
		positions, err := changes.ReadChanges(&request.Changes)
		if err != nil {
			return err
		}
		applied, err := berth.Rerun(ctx, request)
		if err != nil {
			return console.Locate(err, positions)
		}
		a.Warn(applied.Warnings)
		if applied.Changed == 0 {
			a.Notef("none of these jobs has failed, so nothing is run again")
		} else {
			a.Notef("submitted %s again", countJobs(applied.Changed))
		}
		if a.JSON {
			return a.Result(applied, nil)
		}
		rows := make([]events.Job, len(applied.Jobs))
		for i, id := range applied.Jobs {
			rows[i].ID = id
		}
		return eachAgain(ctx, berth, rows, false, func(job events.Job) error {
			a.Printf("%s", job.ID)
			return nil
		})
	})
	return command
}
