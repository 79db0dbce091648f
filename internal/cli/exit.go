package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

const (
	exitDone      = 0
	exitFailed    = 1
	exitUsage     = 2
	exitNeverFits = 3
	// exitNotTheTask is what run and wait return when no task's code is the answer.
	exitNotTheTask = 125
)

// mirrorsJob marks the commands whose exit code is the job's.
const mirrorsJob = "mirrors-job"

// exitError carries an exit code. An empty message has already been given.
type exitError struct {
	code    int
	message string
	ofTask  bool
}

func (e *exitError) Error() string { return e.message }

func usagef(format string, args ...any) error {
	return &exitError{code: exitUsage, message: fmt.Sprintf(format, args...)}
}

// jobResult is the error for a job that has ended, or nil if it succeeded.
func jobResult(job events.Job) error {
	if job.State == events.Succeeded {
		return nil
	}
	result := &exitError{code: exitFailed, message: fmt.Sprintf("job %s %s: %s", job.ID, job.State, job.Reason.Message)}
	if isArray(job) {
		result.message = fmt.Sprintf("array %s %s", shortReference(job), stateOf(job))
	} else if job.Reason.Code == events.CodeCancelled {
		result.message = fmt.Sprintf("job %s was %s", job.ID, job.Reason.Message)
	}
	if job.ExitCode != nil && *job.ExitCode != 0 {
		result.code, result.ofTask = *job.ExitCode, true
	}
	return result
}

func exitCodeOf(err error, mirrorsJob bool) int {
	exit, hasCode := errors.AsType[*exitError](err)
	switch {
	case mirrorsJob && (!hasCode || !exit.ofTask):
		return exitNotTheTask
	case hasCode:
		return exit.code
	}
	if _, isBadInput := errors.AsType[document.Problems](err); isBadInput {
		return exitUsage
	}
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		switch refusal.Reason.Code {
		case events.CodeNeverFits:
			return exitNeverFits
		case events.CodeInvalidSpec, events.CodeUnsupported, events.CodeMalformed, events.CodeInvalid:
			return exitUsage
		}
	}
	return exitFailed
}

func (a *app) report(err error) {
	text := "berth: " + err.Error()
	if problems, ok := errors.AsType[document.Problems](err); ok && problems[0].Line > 0 {
		text = err.Error() // FILE:LINE at the start of the line is what editors look for
	} else if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Reason.Code == events.CodeNeverFits && len(refusal.Reasons) > 0 {
		text = "berth: " + neverFits(refusal) + "\n  to queue it until that changes, add --wait-for-capacity"
	}
	if err.Error() != "" {
		printLines(a.Err, strings.Split(localized(text), "\n")...)
	}
}

func neverFits(refusal *events.Refusal) string {
	return "the job never fits: it " + strings.Join(explanation(refusal.Reasons, refusal.Remedies), "\n")
}

// locate points a refusal of some of a spec's keys at the lines or flags where they were typed.
func locate(err error, positions document.Positions) error {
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
	return locatedError{positions.Locate(problems), exitCodeOf(err, false)}
}

// locatedError reads like bad input, but keeps the exit code of the refusal that it came from.
type locatedError struct {
	error
	code int
}

func (e locatedError) Unwrap() []error { return []error{e.error, &exitError{code: e.code}} }
