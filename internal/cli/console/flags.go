package console

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// GivenInt returns a flag's value if it was given.
func GivenInt(flags *pflag.FlagSet, name string) *int {
	if !flags.Changed(name) {
		return nil
	}
	value, _ := flags.GetInt(name)
	return &value
}

// givenText returns the value of a flag that the command may not have.
func givenText(flags *pflag.FlagSet, name string) string {
	text, _ := flags.GetString(name)
	return text
}

// GivenDuration returns a flag's value if it was given. The word none is 0.
func GivenDuration(flags *pflag.FlagSet, name string) (*events.Duration, error) {
	if !flags.Changed(name) {
		return nil, nil
	}
	duration := new(events.Duration)
	if text, _ := flags.GetString(name); text != "none" {
		if err := duration.UnmarshalText([]byte(text)); err != nil {
			return nil, Usagef("--%s: %v", name, err)
		}
	}
	return duration, nil
}

// FlagPositions lets a refusal of a request's keys name the flags that stand for them.
func FlagPositions(flags *pflag.FlagSet) document.Positions {
	positions := document.Positions{}
	flags.VisitAll(func(flag *pflag.Flag) {
		positions[strings.ReplaceAll(flag.Name, "-", "_")] = document.Position{Origin: "--" + flag.Name}
	})
	return positions
}

// Group is a command that only holds others. Unlike cobra's, it refuses an unknown one.
func Group(use, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	var examples []string
	for _, child := range children {
		command.AddCommand(child)
		examples = append(examples, child.Example)
	}
	command.Example = strings.Join(examples, "\n")
	return command
}

// Arguments names what is missing or too much, which cobra's own checks do not.
func Arguments(least, most int, what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return errors.New("give " + what)
		}
		return nil
	}
}

func OneArgument(what string) cobra.PositionalArgs { return Arguments(1, 1, "one "+what) }
