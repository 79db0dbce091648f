package retry

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v7"
)

func TestErrorsComeBackAsTheyAre(t *testing.T) {
	transient, lasting := errors.New("transient"), errors.New("lasting")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx     context.Context
		results []error
		want    error
	}{
		"a success":            {t.Context(), []error{transient, nil}, nil},
		"a lasting error":      {t.Context(), []error{transient, lasting}, lasting},
		"too many tries":       {t.Context(), []error{transient, transient, transient}, transient},
		"the context's end":    {ended, []error{transient}, context.Canceled},
		"a lasting error then": {ended, []error{lasting}, lasting},
	} {
		tries := 0
		err := Do(c.ctx, On(transient), time.Microsecond, func() error {
			tries++
			return c.results[tries-1]
		}, backoff.WithMaxTries(3))
		if err != c.want || tries != len(c.results) { //nolint:errorlint // it must not be wrapped
			t.Errorf("%s: got %v after %d tries", name, err, tries)
		}
	}
}
