package backend

import (
	"context"
	"log/slog"
	"time"
)

// This file has what the backends' background loops share.

// Notify wakes the goroutine that waits on a channel with room for one. It never blocks.
func Notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Sleep waits until a time has passed or wake fires, which may be nil. It returns false if ctx has ended.
func Sleep(ctx context.Context, length time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(length):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Outage logs an error once, however often a loop meets it. The zero value is ready to use.
type Outage struct{ last string }

// Note takes the result of each try, and logs an error that differs from the one before. It returns true
// for the first success after an error.
func (o *Outage) Note(logger *slog.Logger, message string, err error) (recovered bool) {
	if err == nil {
		recovered = o.Ongoing()
		o.last = ""
	} else if o.last != err.Error() {
		o.last = err.Error()
		logger.Warn(message, "cause", err)
	}
	return recovered
}

// Ongoing reports whether the last try has failed.
func (o *Outage) Ongoing() bool { return o.last != "" }
