package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/spec"
)

// usageOf words one of cobra's errors, and suggests the flag that an unknown one may be a slip for.
func usageOf(command *cobra.Command, err error) error {
	text := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if nearest := spec.Nearest(unknown.GetSpecifiedName(), names); nearest != "" {
			text += "; did you mean --" + nearest + "?"
		}
	}
	return usagef("%s\nSee: %s --help", text, command.CommandPath())
}
