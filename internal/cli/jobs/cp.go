package jobs

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
)

// location is one side of a copy. Without a job, the path is on this machine.
type location struct{ job, path string }

// parseLocation reads JOB:PATH as scp does: a slash before the first colon makes it a local path.
func parseLocation(text string) location {
	job, path, found := strings.Cut(text, ":")
	if !found || job == "" || strings.Contains(job, "/") {
		return location{path: text}
	}
	return location{job, path}
}

func (a *app) cp() *cobra.Command {
	command := &cobra.Command{
		Use:   "cp JOB:PATH DEST",
		Short: "Copy a job's outputs to this machine",
		Long: `Copy a file or a folder from a job's stored outputs. PATH is within the working folder, and without
one all outputs are copied. If DEST is a folder or ends with a slash, the copy goes into it.`,
		Example: "  berth cp llama:ckpt .\n  berth cp 'grid[3]:' results/3",
		Args:    console.Arguments(2, 2, "a source and a destination"),
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		from, to := parseLocation(args[0]), parseLocation(args[1])
		if from.job == "" || to.job != "" || to.path == "" {
			return console.Usagef("write the source as JOB:PATH, and the destination as a path on this machine")
		}
		job, err := berth.Job(ctx, from.job)
		if err != nil {
			return err
		}
		return a.copyOutputs(ctx, berth, job, from.path, to.path)
	})
	return command
}
