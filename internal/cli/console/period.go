package console

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/berth/berth/pkg/events"
)

// PeriodFlags adds --since and --until, and returns what fixes both in the user's zone, which the server does not know.
func (a *App) PeriodFlags(flags *pflag.FlagSet, since, until *events.When) (resolve func() error) {
	flags.StringVar((*string)(since), "since", "", "from this `time`, like '2027-01-04 09:00', or 7d for so long ago")
	flags.StringVar((*string)(until), "until", "", "up to this `time`")
	return func() error {
		now := time.Now()
		for i, when := range []*events.When{since, until} {
			if *when == "" || *when == "now" {
				continue
			}
			at, err := when.ResolvePast(now, a.Zone)
			if err != nil {
				return Usagef("%s: %v", []string{"--since", "--until"}[i], err)
			}
			*when = events.At(at)
		}
		return nil
	}
}
