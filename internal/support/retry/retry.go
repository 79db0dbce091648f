// Package retry is backoff.Retry for callers whose errors reach users, and so must come back as they are.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// While calls try again, after a pause, for as long as it fails with a transient error and the options allow.
// It returns the last error of try, or that of ctx if ctx has ended first.
func While[T any](
	ctx context.Context,
	transient func(error) bool,
	pause time.Duration,
	try func() (T, error),
	options ...backoff.RetryOption,
) (T, error) {
	operation := func() (T, error) {
		result, err := try()
		if err != nil && !transient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}
	defaults := []backoff.RetryOption{
		backoff.WithBackOff(backoff.NewConstantBackOff(pause)),
		backoff.WithMaxElapsedTime(0),
	}
	result, err := backoff.Retry(ctx, operation, append(defaults, options...)...)
	failure := backoff.AsRetryError(err)
	switch {
	case failure == nil:
		return result, err
	case errors.Is(failure.Cause, context.Cause(ctx)):
		return result, ctx.Err()
	}
	return result, failure.LastErr
}

// Do is While for a function without a result.
func Do(
	ctx context.Context,
	transient func(error) bool,
	pause time.Duration,
	try func() error,
	options ...backoff.RetryOption,
) error {
	_, err := While(ctx, transient, pause, func() (struct{}, error) { return struct{}{}, try() }, options...)
	return err
}

// On takes one error, and those that wrap it, for transient.
func On(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

// Always takes every error for transient.
func Always(error) bool { return true }

// Doubling gives pauses that double from the first up to the longest.
func Doubling(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}
}
