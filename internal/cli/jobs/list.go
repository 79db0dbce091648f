package jobs

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) jobs() *cobra.Command {
	command := &cobra.Command{
		Use:   "jobs [JOB...]",
		Short: "List the jobs that have not ended",
		Long: "List the jobs that have not ended, of all whom you may see. An array has one row, " +
			"and as JSON an entry for each member.",
		Example: `  berth jobs
  berth jobs grid --members
  berth jobs --state failed --node h100-2
  berth jobs --all --tag sweep-12 --json`,
	}
	selected, flags := selectorFlags(command), command.Flags()
	all := flags.BoolP("all", "a", false, "also the jobs that have ended")
	members := flags.Bool("members", false, "list each member of an array (default: only with --json)")
	command.Args = selected.read
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		query := selected.Query("")
		query.All, query.Arrays = *all, !*members && (!a.JSON || flags.Changed("members"))
		if a.JSON {
			return a.PrintJSONList(func(visit func(events.Job) error) error { return berth.EachJob(ctx, query, visit) })
		}
		query.Brief = true
		rows := [][]string{{"ID", "NAME", "USER", "STATE", "GPUS", "AGE", "RAN", "WHERE OR WHY"}}
		err := berth.EachJob(ctx, query, func(job events.Job) error {
			rows = append(rows, []string{
				job.ID,
				strings.TrimSpace(nameAndIndex(job) + " " + describeParameters(job)),
				job.User,
				string(job.State),
				askedGPUs(job.Spec),
				console.ShortDuration(time.Since(job.SubmittedAt)),
				ranFor(job),
				whereOrWhy(job),
			})
			return nil
		})
		withEnded := *all || len(query.States)+len(query.Jobs) > 0
		switch {
		case err != nil:
			return err
		case len(rows) > 1:
			a.Table("", rows)
		case withEnded && !selected.IsZero():
			a.Notef("no job matches")
		case !selected.IsZero():
			a.Notef("no job that is queued or running matches; --all adds those that have ended")
		case *all:
			a.Notef("there are no jobs")
		default:
			a.Notef("no job is queued or running; --all adds those that have ended")
		}
		return nil
	})
	return command
}

func askedGPUs(job events.JobSpec) string {
	var pools []string
	for _, pool := range job.Pools {
		gpus := pool.Resources.GPU
		if len(gpus) > 0 && pool.Size() > 1 {
			pools = append(pools, fmt.Sprintf("%d x %s", pool.Size(), gpus))
		} else if len(gpus) > 0 {
			pools = append(pools, gpus.String())
		}
	}
	return console.OrDash(strings.Join(pools, " + "))
}

func ranFor(job events.Job) string {
	if job.StartedAt == nil {
		return "-"
	}
	if isArray(job) {
		return console.ShortDuration(cmp.Or(job.FinishedAt, new(time.Now())).Sub(*job.StartedAt))
	}
	var total time.Duration
	for _, attempt := range job.Attempts {
		if attempt.Stage {
			continue
		}
		if attempt.StartedAt != nil && attempt.EndedAt != nil {
			total += attempt.EndedAt.Sub(*attempt.StartedAt)
		} else if attempt.StartedAt != nil {
			total += time.Since(*attempt.StartedAt)
		}
	}
	return console.ShortDuration(total)
}

func whereOrWhy(job events.Job) string {
	if len(job.Attempts) == 0 ||
		(job.State != events.Running && job.State != events.Starting && job.State != events.Succeeded) {
		return console.Localized(job.Reason.Message)
	}
	tasks := job.Attempts[len(job.Attempts)-1].Tasks
	nodes := console.Map(tasks, events.Task.Site)
	if tasks[0].Simulated {
		return console.Summarize(nodes, 3) + " (simulated)"
	}
	return console.Summarize(nodes, 3)
}

func (a *app) status() *cobra.Command {
	command := &cobra.Command{
		Use:     "status [JOB...]",
		Short:   "Show a job with its attempts and their tasks, or an array with its counts",
		Example: "  berth status llama-sft\n  berth status 'grid[4]'",
	}
	selected := selectJobs(command)
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		jobs, err := a.find(ctx, berth, selected)
		if err != nil {
			return err
		} else if a.JSON {
			return a.Result(oneOrAll(selected, jobs), nil)
		}
		for i, job := range jobs {
			if i > 0 {
				a.Printf("")
			}
			a.printStatus(job)
			if err := a.printFailures(ctx, berth, job); err != nil {
				return err
			}
		}
		return nil
	})
	return command
}

func (a *app) printStatus(job events.Job) {
	rows := [][]string{
		{"job", job.ID},
		{"name", nameAndIndex(job)},
		{"user", job.Team + "/" + job.User},
		{"state", stateOf(job)},
	}
	add := func(label, value string) {
		if value != "" && value != "-" && value != string(job.State) {
			rows = append(rows, []string{label, value})
		}
	}
	when := func(label string, at *time.Time) {
		if at != nil {
			add(label, fmt.Sprintf("%s (%s ago)", at.Local().Format("2006-01-02 15:04:05 MST"),
				console.ShortDuration(time.Since(*at))))
		}
	}
	if job.Number > 0 {
		add("number", fmt.Sprint(job.Number))
	}
	if !isArray(job) {
		add("reason", console.Localized(job.Reason.Message))
		add("array", job.ArrayID)
	} else if limit := job.Spec.Array.Limit; limit > 0 {
		add("indices", fmt.Sprintf("%s, at most %d at once", console.Shorten(job.Range), limit))
	} else {
		add("indices", console.Shorten(job.Range))
	}
	for _, parameter := range job.Spec.Sweep {
		add("sweep", parameter.Name+"="+console.Summarize(parameter.Values, 12))
	}
	add("parameters", describeParameters(job))
	if job.Expired {
		add("details", "its attempts and output have expired; see retention in the settings")
	}
	add("rerun of", job.Replaces)
	add("rerun as", job.ReplacedBy)
	if job.Paused && job.State != events.Queued {
		add("paused", "yes; what is in the queue, or comes back to it, waits for berth resume")
	}
	for _, warning := range job.Warnings {
		if !job.State.Final() {
			add("warning", console.Localized(warning))
		}
	}
	add("exit code", console.NumberOrDash(job.ExitCode))
	command := job.Spec.Command.Script + strings.Join(console.Map(job.Spec.Command.Args, console.ShellWord), " ")
	add("command", strings.Join(strings.Fields(command), " "))
	add("gpus", askedGPUs(job.Spec))
	add("reservation", job.Spec.Reservation)
	add("tags", strings.Join(job.Spec.Tags, ", "))
	if job.Spec.Time > 0 {
		add("time limit", job.Spec.Time.String())
	}
	when("submitted", &job.SubmittedAt)
	when("started", job.StartedAt)
	when("finished", job.FinishedAt)
	a.Table("", rows)
	for _, attempt := range job.Attempts {
		heading := fmt.Sprintf("attempt %d on %s: %s", attempt.Number, attempt.Backend, attempt.State)
		if attempt.Stage {
			heading = strings.Replace(heading, " on ", " (the stage) on ", 1)
		}
		if attempt.Reason != nil {
			heading += ", " + console.Localized(attempt.Reason.Message)
		}
		console.PrintLines(a.Out, "", heading)
		a.PrintTasks(attempt.Tasks, true)
		for _, task := range attempt.Tasks {
			if len(task.Ports) > 0 && !attempt.State.Final() {
				console.PrintLines(a.Out, fmt.Sprintf("  ports on %s: %s", task.Node, describePorts(task)))
			}
			if kept := task.Kept; kept.Path != "" {
				console.PrintLines(a.Out,
					fmt.Sprintf("  files kept until %s in %s:%s", console.LocalTime(kept.Until), task.Node, kept.Path))
			}
		}
		for _, line := range unstoredLines(attempt) {
			console.PrintLines(a.Out, "  "+line)
		}
	}
}
