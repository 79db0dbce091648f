package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// givenInt returns a flag's value if it was given.
func givenInt(flags *pflag.FlagSet, name string) *int {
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

// givenDuration returns a flag's value if it was given. The word none is 0.
func givenDuration(flags *pflag.FlagSet, name string) (*events.Duration, error) {
	if !flags.Changed(name) {
		return nil, nil
	}
	duration := new(events.Duration)
	if text, _ := flags.GetString(name); text != "none" {
		if err := duration.UnmarshalText([]byte(text)); err != nil {
			return nil, usagef("--%s: %v", name, err)
		}
	}
	return duration, nil
}

// flagPositions lets a refusal of a request's keys name the flags that stand for them.
func flagPositions(flags *pflag.FlagSet) document.Positions {
	positions := document.Positions{}
	flags.VisitAll(func(flag *pflag.Flag) {
		positions[strings.ReplaceAll(flag.Name, "-", "_")] = document.Position{Origin: "--" + flag.Name}
	})
	return positions
}
