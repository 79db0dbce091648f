package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/spec"
	"github.com/berth/berth/pkg/events"
)

func (a *app) schema() *cobra.Command {
	command := &cobra.Command{
		Use:   "schema [NAME]",
		Short: "Print a JSON Schema: of the job spec, or of a file, an answer or an event's data",
		Example: `  berth schema > job.schema.json
  berth schema --list
  berth schema berth.job.placed.v1`,
		Args: cobra.MaximumNArgs(1),
	}
	list := command.Flags().Bool("list", false, "list the names")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		names := slices.Insert(events.SchemaNames(), 1, "fleet", "settings", "teams")
		if *list {
			return a.result(names, func() { printLines(a.Out, names...) })
		}
		var schema json.RawMessage
		switch name := append(args, "job")[0]; {
		case name == "fleet":
			schema, err = events.SchemaOf[spec.Fleet]("berth fleet file")
		case name == "settings":
			schema, err = events.SchemaOf[spec.Settings]("berth settings")
		case name == "teams":
			schema, err = events.SchemaOf[spec.TeamsFile]("berth sim teams file")
		case slices.Contains(names, name):
			schema, err = events.Schema(name)
		default:
			return usagef("there is no schema %q; the names are %s", name, strings.Join(names, ", "))
		}
		if err == nil {
			_, err = fmt.Fprintf(a.Out, "%s\n", schema)
		}
		return err
	}
	return command
}
