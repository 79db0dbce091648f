package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/document"
)

// usageOf words one of cobra's errors, and suggests what may have been meant.
func usageOf(command *cobra.Command, err error) error {
	text, word := err.Error(), ""
	// Cobra has no type for this error, and under a parent it would blame the flags of a mistyped command.
	_, other := fmt.Sscanf(text, "unknown command %q", &word)
	if other != nil && command.HasSubCommands() {
		word = command.Flags().Arg(0)
	}
	if word != "" {
		text = unknownWord(command, word)
	} else if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		text += flagMeant(command, unknown.GetSpecifiedName())
	} else if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, strconv.ErrSyntax) {
		text = fmt.Sprintf("--%s %q is %s", invalid.GetFlag().Name, invalid.GetValue(),
			notOfType(invalid.GetFlag().Value.Type()))
	}
	return console.Usagef("%s\nSee: %s --help", text, command.CommandPath())
}

func unknownWord(command *cobra.Command, word string) string {
	typed := command.CommandPath() + " " + word
	text := fmt.Sprintf("there is no command %q", typed)
	if !command.HasSubCommands() {
		text = fmt.Sprintf("%s takes only flags, not %q", command.Name(), word)
	}
	if meant := commandFromElsewhere(strings.TrimPrefix(typed, "berth ")); meant != "" {
		return text + "; did you mean berth " + meant + "?"
	}
	names := console.Map(command.Commands(), (*cobra.Command).Name)
	meant := document.Nearest(word, names)
	for _, name := range names {
		if meant == "" && strings.HasPrefix(name, word) {
			meant = name
		}
	}
	if meant == "" {
		return text
	}
	return text + "; did you mean " + command.CommandPath() + " " + meant + "?"
}

// commandFromElsewhere maps a command that other schedulers have to berth's.
func commandFromElsewhere(typed string) string {
	switch typed {
	case "launch", "exec", "apply", "jobs launch":
		return "run"
	case "queue", "ps", "ls", "list", "jobs queue":
		return "jobs"
	case "stop", "kill", "jobs cancel":
		return "cancel"
	case "hold", "suspend":
		return "pause"
	case "release":
		return "resume"
	case "retry", "resubmit":
		return "rerun"
	case "jobs logs":
		return "logs"
	case "show-gpus", "gpu list":
		return "gpus"
	case "node list", "node status":
		return "nodes"
	case "nodes drain":
		return "node drain"
	case "reservation", "reservations":
		return "reserve"
	case "cost", "cost-report":
		return "usage"
	case "server":
		return "up"
	case "ui":
		return "dashboard"
	}
	return ""
}

func flagMeant(command *cobra.Command, typed string) string {
	if command.Name() == "run" && typed == "detach" {
		return "; run follows one job, so use berth submit"
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, strings.ReplaceAll(flag.Name, "-", "_")) })
	if meant := document.KeyMeant(strings.ReplaceAll(typed, "-", "_"), names); meant != "" {
		return "; did you mean --" + strings.ReplaceAll(meant, "_", "-") + "?"
	}
	return ""
}

func notOfType(flagType string) string {
	switch flagType {
	case "bool":
		return "neither true nor false"
	case "uint64":
		return "not a whole number from 0 up"
	}
	return "not a whole number"
}
