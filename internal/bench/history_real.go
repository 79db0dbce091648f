//go:build !unfenced

package bench

import (
	"context"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// fillWithout is the services that must not run while the log is filled.
const fillWithout = ""

// newFiller fills the log by running no-op jobs, which takes about an hour for a million.
// history_forged.go has a faster way.
func (s *runner) newFiller(ctx context.Context) (filler, error) {
	const jobsPerBurst = 1000 // so that the queue stays short
	job := withGPUs(command("true"), 1)
	return func(from, to int) (string, error) {
		for ; from < to; from += jobsPerBurst {
			burst := slices.Repeat([]events.JobSpec{job}, min(jobsPerBurst, to-from))
			if _, err := s.load.send(ctx, burst, finished); err != nil {
				return "", err
			}
		}
		return s.load.nameOf(s.load.sent - 1), nil
	}, nil
}
