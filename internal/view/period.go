package view

import (
	"fmt"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Period reads the bounds of a report. One that is not given is zero.
func Period(since, until events.When, now time.Time) (from, to time.Time, err error) {
	if since != "" {
		from, err = since.ResolvePast(now, nil)
		if err != nil {
			return from, to, fmt.Errorf("since: %w", err)
		}
	}
	if until != "" {
		to, err = until.ResolvePast(now, nil)
		if err != nil {
			return from, to, fmt.Errorf("until: %w", err)
		}
	}
	if until != "" && !from.Before(to) {
		err = fmt.Errorf("since is %s, which is not before until, %s", events.FormatTime(from), events.FormatTime(to))
	}
	return from, to, err
}
