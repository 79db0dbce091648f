package study

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/api"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/stack"
)

func (a *app) schema() *cobra.Command {
	command := &cobra.Command{
		Use:   "schema [NAME]",
		Short: "Print the JSON Schema of the job spec, a file or an event, or the OpenAPI or AsyncAPI document",
		Example: `  berth schema > job.schema.json
  berth schema --list
  berth schema openapi
  berth schema berth.job.placed.v1`,
		Args: console.Arguments(0, 1, "at most one name"), ValidArgs: api.DocumentNames(),
	}
	list := command.Flags().Bool("list", false, "list the names")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if names := api.DocumentNames(); *list {
			return a.Result(names, func() { console.PrintLines(a.Out, names...) })
		}
		document, err := api.Document(append(args, "job")[0], stack.Kinds.Config())
		if err != nil {
			return console.Usagef("%v", err)
		}
		_, err = fmt.Fprintf(a.Out, "%s\n", document)
		return err
	}
	return command
}
