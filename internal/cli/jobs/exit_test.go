package jobs

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

func TestExitCodes(t *testing.T) {
	refusal := func(code events.Code) error {
		reason := events.Reason{Code: code, Field: "secrets[0]", Message: "refused"}
		return &events.Refusal{Reason: reason, Reasons: []events.Reason{reason}}
	}
	var problems document.Problems
	problems.Add("nodes", "not a number")
	for name, c := range map[string]struct {
		err           error
		plain, mirror int
	}{
		"any failure":        {errors.New("no stack"), 1, 125},
		"bad usage":          {console.Usagef("no such flag"), 2, 125},
		"a bad file":         {problems, 2, 125},
		"a refused spec":     {refusal(events.CodeInvalidSpec), 2, 125},
		"a missing feature":  {refusal(events.CodeUnsupported), 2, 125},
		"never fits":         {fmt.Errorf("submit: %w", refusal(events.CodeNeverFits)), 3, 125},
		"another refusal":    {refusal(events.CodeKeyConflict), 1, 125},
		"a located refusal":  {console.Locate(refusal(events.CodeUnknownSecret), nil), 1, 125},
		"a task's code":      {errors.Join(nil, jobResult(events.Job{State: events.Failed, ExitCode: new(3)})), 3, 3},
		"a job without one":  {jobResult(events.Job{State: events.Cancelled}), 1, 125},
		"a failure's code 0": {jobResult(events.Job{State: events.Failed, ExitCode: new(0)}), 1, 125},
	} {
		if plain, mirror := console.ExitCodeOf(c.err, false), console.ExitCodeOf(c.err, true); plain != c.plain || mirror != c.mirror {
			t.Errorf("%s: got %d, and %d from run; want %d and %d", name, plain, mirror, c.plain, c.mirror)
		}
	}
}
