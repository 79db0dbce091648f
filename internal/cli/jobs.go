package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const aJob = "job: its ID, a prefix of that, or its name"

func (a *app) jobs() *cobra.Command {
	var query events.JobsQuery
	command := &cobra.Command{
		Use:   "jobs",
		Short: "List the jobs that have not ended",
		Example: `  berth jobs
  berth jobs --all --tag sweep-12 --json`,
		Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			jobs, err := berth.Jobs(ctx, query)
			if err != nil {
				return err
			}
			return a.result(jobs, func() {
				if len(jobs) > 0 {
					a.printJobs(jobs)
				} else if query.All && (query.Tag != "" || query.User != "") {
					a.notef("no job matches")
				} else if query.Tag != "" || query.User != "" {
					a.notef("no job that is queued or running matches; --all adds those that have ended")
				} else if query.All {
					a.notef("there are no jobs")
				} else {
					a.notef("no job is queued or running; --all adds those that have ended")
				}
			})
		}),
	}
	command.Flags().BoolVarP(&query.All, "all", "a", false, "also the jobs that have ended")
	command.Flags().StringVar(&query.Tag, "tag", "", "only the jobs with this `tag`")
	command.Flags().StringVar(&query.User, "user", "", "only this `user`'s jobs")
	return command
}

func (a *app) printJobs(jobs []events.Job) {
	rows := [][]string{{"ID", "NAME", "USER", "STATE", "GPUS", "AGE", "RAN", "WHERE OR WHY"}}
	for _, job := range jobs {
		rows = append(rows, []string{
			job.ID, nameAndIndex(job), job.User, string(job.State), askedGPUs(job.Spec), span(time.Since(job.SubmittedAt)), ranFor(job), whereOrWhy(job),
		})
	}
	a.table("", rows)
}

// nameAndIndex tells an array's jobs apart, which all have one name.
func nameAndIndex(job events.Job) string {
	if job.Spec.Array == nil {
		return job.Name
	}
	return fmt.Sprintf("%s #%d", job.Name, job.Spec.Array.Index)
}

func askedGPUs(job events.JobSpec) string {
	var pools []string
	for _, pool := range job.Pools {
		if gpus := pool.Resources.GPU; len(gpus) > 0 && pool.Size() > 1 {
			pools = append(pools, fmt.Sprintf("%d x %s", pool.Size(), gpus))
		} else if len(gpus) > 0 {
			pools = append(pools, gpus.String())
		}
	}
	return dash(strings.Join(pools, " + "))
}

func ranFor(job events.Job) string {
	if job.StartedAt == nil {
		return "-"
	}
	var total time.Duration
	for _, attempt := range job.Attempts {
		if attempt.StartedAt != nil && attempt.EndedAt != nil {
			total += attempt.EndedAt.Sub(*attempt.StartedAt)
		} else if attempt.StartedAt != nil {
			total += time.Since(*attempt.StartedAt)
		}
	}
	return span(total)
}

func whereOrWhy(job events.Job) string {
	if len(job.Attempts) == 0 || (job.State != events.Running && job.State != events.Starting && job.State != events.Succeeded) {
		return localized(job.Reason.Message)
	}
	tasks := job.Attempts[len(job.Attempts)-1].Tasks
	nodes := each(tasks, events.Task.Site)
	if tasks[0].Simulated {
		return summarize(nodes, 3) + " (simulated)"
	}
	return summarize(nodes, 3)
}

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use:     "status JOB",
		Short:   "Show a job, its attempts and their tasks",
		Example: "  berth status llama-sft",
		Args:    oneArgument(aJob),
		RunE: a.connected(func(ctx context.Context, berth *client.Client, args []string) error {
			job, err := berth.Job(ctx, args[0])
			if err != nil {
				return err
			}
			return a.result(job, func() { a.printStatus(job) })
		}),
	}
}

func (a *app) printStatus(job events.Job) {
	rows := [][]string{{"job", job.ID}, {"name", nameAndIndex(job)}, {"user", job.Team + "/" + job.User}, {"state", string(job.State)}}
	add := func(label, value string) {
		if value != "" && value != "-" && value != string(job.State) {
			rows = append(rows, []string{label, value})
		}
	}
	when := func(label string, at *time.Time) {
		if at != nil {
			add(label, fmt.Sprintf("%s (%s ago)", at.Local().Format("2006-01-02 15:04:05 MST"), span(time.Since(*at))))
		}
	}
	add("reason", localized(job.Reason.Message))
	add("exit code", number(job.ExitCode))
	add("command", strings.Join(strings.Fields(job.Spec.Command.String()), " "))
	add("gpus", askedGPUs(job.Spec))
	add("reservation", job.Spec.Reservation)
	add("tags", strings.Join(job.Spec.Tags, ", "))
	if job.Spec.Time > 0 {
		add("time limit", job.Spec.Time.String())
	}
	when("submitted", &job.SubmittedAt)
	when("started", job.StartedAt)
	when("finished", job.FinishedAt)
	a.table("", rows)
	for _, attempt := range job.Attempts {
		heading := fmt.Sprintf("attempt %d on %s: %s", attempt.Number, attempt.Backend, attempt.State)
		if attempt.Stage {
			heading = strings.Replace(heading, " on ", " (the stage) on ", 1)
		}
		if attempt.Reason != nil {
			heading += ", " + localized(attempt.Reason.Message)
		}
		printLines(a.Out, "", heading)
		a.printTasks(attempt.Tasks, true)
	}
}
