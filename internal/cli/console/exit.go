package console

import (
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

const (
	ExitDone      = 0
	ExitFailed    = 1
	exitUsage     = 2
	ExitNeverFits = 3
	// exitNotTheTask is what run and wait return when no task's code is the answer.
	exitNotTheTask = 125
)

// MirrorsJob marks the commands whose exit code is the job's.
const MirrorsJob = "mirrors-job"

// ExitError carries an exit code. An empty message has already been given.
type ExitError struct {
	Code    int
	Message string
	OfTask  bool
}

func (e *ExitError) Error() string { return e.Message }

func Usagef(format string, args ...any) error {
	return &ExitError{Code: exitUsage, Message: fmt.Sprintf(format, args...)}
}

func ExitCodeOf(err error, mirrorsJob bool) int {
	exit, hasCode := errors.AsType[*ExitError](err)
	switch {
	case mirrorsJob && (!hasCode || !exit.OfTask):
		return exitNotTheTask
	case hasCode:
		return exit.Code
	}
	if _, isBadInput := errors.AsType[document.Problems](err); isBadInput {
		return exitUsage
	}
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		switch refusal.Reason.Code {
		case events.CodeNeverFits:
			return ExitNeverFits
		case events.CodeInvalidSpec, events.CodeUnsupported, events.CodeMalformed, events.CodeInvalid:
			return exitUsage
		}
	}
	return ExitFailed
}

func (a *App) Report(err error) {
	text := "berth: " + err.Error()
	refusal, isRefusal := errors.AsType[*events.Refusal](err)
	problems, ok := errors.AsType[document.Problems](err)
	if ok && problems[0].Line > 0 {
		text = err.Error() // FILE:LINE at the start of the line is what editors look for
	} else if isRefusal && refusal.Reason.Code == events.CodeNeverFits && len(refusal.Reasons) > 0 {
		text = "berth: " + NeverFits(refusal) + "\n  to queue it until that changes, add --wait-for-capacity"
	}
	if err.Error() != "" {
		PrintLines(a.Err, strings.Split(Localized(text), "\n")...)
	}
}

func NeverFits(refusal *events.Refusal) string {
	return "the job never fits: it " + strings.Join(Explanation(refusal.Reasons, refusal.Remedies), "\n")
}

// Locate points a refusal of some of a spec's keys at the lines or flags where they were typed.
func Locate(err error, positions document.Positions) error {
	refusal, ok := errors.AsType[*events.Refusal](err)
	if !ok || refusal.Reason.Field == "" {
		return err
	}
	var problems document.Problems
	for _, reason := range refusal.Reasons {
		problems.Add(reason.Field, "%s", strings.TrimPrefix(reason.Message, reason.Field+": "))
	}
	if len(problems) == 0 {
		return err
	}
	return locatedError{positions.Locate(problems), ExitCodeOf(err, false)}
}

// locatedError reads like bad input, but keeps the exit code of the refusal that it came from.
type locatedError struct {
	error
	code int
}

func (e locatedError) Unwrap() []error { return []error{e.error, &ExitError{Code: e.code}} }
