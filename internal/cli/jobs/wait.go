package jobs

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) wait() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait [JOB...]",
		Short: "Wait for jobs to end, and return the exit code of the first that failed",
		Long: "Wait for jobs to end, and return the exit code of the first that failed. On a terminal, " +
			"an array shows its progress." + selectorHelp,
		Example: `  berth wait llama-sft
  berth wait --tag sweep-12`,
		Annotations: map[string]string{console.MirrorsJob: "yes"},
	}
	selected := selectJobs(command)
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		rows, err := selected.rows(ctx, berth, events.ForWait)
		if err != nil {
			return err
		}
		var failed *events.Job
		var withOutputs []events.Job
		for i := range rows {
			job := &rows[i]
			*job, err = a.await(ctx, berth, *job)
			if err != nil {
				return err
			}
			if len(job.Spec.Outputs) > 0 {
				withOutputs = append(withOutputs, *job)
			}
			if job.State != events.Succeeded && (failed == nil || job.FinishedAt.Before(*failed.FinishedAt)) {
				failed = job
			}
		}
		err = eachAgain(ctx, berth, withOutputs, false, func(job events.Job) error {
			a.warnOfUnstored(job)
			return nil
		})
		if err != nil {
			return err
		}
		// A script gets a line for each member, and a person one for the array.
		if err := a.printSelected(ctx, berth, selected, rows, console.IsTerminal(a.Stdout)); err != nil ||
			failed == nil {
			return err
		}
		return jobResult(*failed)
	})
	return command
}

func (a *app) await(ctx context.Context, berth *client.Client, job events.Job) (events.Job, error) {
	if job.State.Final() {
		return job, nil
	}
	if isArray(job) && console.IsTerminal(a.Err) {
		progress, stop := context.WithCancel(ctx)
		shown := make(chan struct{})
		go func() {
			defer close(shown)
			a.showProgress(progress, berth, job)
		}()
		defer func() {
			stop()
			<-shown
		}()
	}
	return berth.Wait(ctx, job.Reference())
}

// showProgress redraws one line until ctx ends, and then clears it.
func (a *app) showProgress(ctx context.Context, berth *client.Client, array events.Job) {
	const clearLine = "\r\x1b[K"
	defer func() { _, _ = fmt.Fprint(a.Err, clearLine) }()
	for ticks := time.Tick(250 * time.Millisecond); ctx.Err() == nil; {
		line := []rune(printable.Line(progressOf(array)))
		_, _ = fmt.Fprint(a.Err, clearLine, string(line[:min(len(line), console.WidthOf(a.Err)-1)]))
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		if now, err := berth.Job(ctx, array.Reference()); err == nil { // the wait itself reports a failure
			array = now
		}
	}
}

func progressOf(array events.Job) string {
	const width = 20
	ended := array.Counts[events.Succeeded] + array.Counts[events.Failed] + array.Counts[events.Cancelled]
	filled := width * ended / array.Size()
	return fmt.Sprintf("%s [%s%s] %d/%d: %s", array.Name, strings.Repeat("#", filled),
		strings.Repeat("-", width-filled), ended, array.Size(), console.Localized(array.Reason.Message))
}

// jobResult is the error for a job that has ended, or nil if it succeeded.
func jobResult(job events.Job) error {
	if job.State == events.Succeeded {
		return nil
	}
	result := &console.ExitError{
		Code:    console.ExitFailed,
		Message: fmt.Sprintf("job %s %s: %s", job.ID, job.State, job.Reason.Message),
	}
	if isArray(job) {
		result.Message = fmt.Sprintf("array %s %s", shortReference(job), stateOf(job))
	} else if job.Reason.Code == events.CodeCancelled {
		result.Message = fmt.Sprintf("job %s was %s", job.ID, job.Reason.Message)
	}
	if job.ExitCode != nil && *job.ExitCode != 0 {
		result.Code, result.OfTask = *job.ExitCode, true
	}
	return result
}
