package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// selection is the jobs that a command names, one by one or by their tag.
type selection struct {
	tag string
}

func selectJobs(command *cobra.Command) *selection {
	s := &selection{}
	command.Flags().StringVar(&s.tag, "tag", "", "all of your jobs with this `tag`")
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 && s.tag == "" {
			return errors.New("name a job, or give --tag")
		}
		return nil
	}
	return s
}

// find resolves every name first, so that a slip in one leaves all the jobs alone.
func (s *selection) find(ctx context.Context, berth *client.Client, names []string) ([]events.Job, error) {
	var jobs []events.Job
	for _, name := range names {
		job, err := berth.Job(ctx, name)
		if err != nil {
			return nil, err
		}
		named := []events.Job{job}
		// As in after, the name of an array's job stands for the whole array.
		if array := job.Spec.Array; array != nil && job.Name == name {
			if named, err = berth.Jobs(ctx, events.JobsQuery{All: true, Tag: array.Name, User: job.User}); err != nil {
				return nil, err
			}
		}
		jobs = append(jobs, named...)
	}
	if s.tag == "" {
		return jobs, nil
	}
	// A teammate, or for an admin another team, may well use the same tag.
	tagged, err := berth.Jobs(ctx, events.JobsQuery{All: true, Tag: s.tag, User: berth.User()})
	if err == nil && len(tagged) == 0 {
		err = errors.New("you have no job with the tag " + s.tag)
	}
	return append(jobs, tagged...), err
}

// shape is one object for one named job, and otherwise an array.
func (s *selection) shape(jobs []events.Job) any {
	if s.tag == "" && len(jobs) == 1 {
		return jobs[0]
	}
	return jobs
}

func (a *app) wait() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait JOB...",
		Short: "Wait for jobs to end, and return the exit code of the first that failed",
		Example: `  berth wait llama-sft
  berth wait --tag sweep-12`,
		Annotations: map[string]string{mirrorsJob: "yes"},
	}
	selected := selectJobs(command)
	command.RunE = a.connected(func(ctx context.Context, berth *client.Client, args []string) error {
		jobs, err := selected.find(ctx, berth, args)
		if err != nil {
			return err
		}
		var failed *events.Job
		for i := range jobs {
			job := &jobs[i]
			if !job.State.Final() {
				if *job, err = berth.Wait(ctx, job.ID); err != nil {
					return err
				}
			}
			if job.State != events.Succeeded && (failed == nil || job.FinishedAt.Before(*failed.FinishedAt)) {
				failed = job
			}
		}
		if err := a.result(selected.shape(jobs), func() { a.printEnds(jobs) }); err != nil || failed == nil {
			return err
		}
		return jobResult(*failed)
	})
	return command
}

func (a *app) printEnds(jobs []events.Job) {
	for _, job := range jobs {
		a.printf("%s %s", job.ID, job.State)
	}
}
