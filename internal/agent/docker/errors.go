package docker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
)

// ErrUnreachable says that a call got no answer, so it may or may not have had its effect.
var ErrUnreachable = errors.New("cannot reach Docker")

func unreachable(address string, cause error) error {
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, address, rootCause(cause))
}

// rootCause drops the layers of an error, which only repeat the address.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// refusal is an error that the daemon answered with.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

// statusOf returns the HTTP status of a refusal, or 0 for any other error.
func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	return 0
}

// IsRefusal reports whether the daemon has answered with an error.
func IsRefusal(err error) bool { return statusOf(err) != 0 }

// The daemon gives the next two failures the same status as a job's own, so only its words can tell.

// IsDiskFull reports whether a pull has failed for lack of room.
func IsDiskFull(err error) bool { return strings.Contains(err.Error(), syscall.ENOSPC.Error()) }

// isGPUFault reports whether a start has failed because the GPUs could not be handed over.
func isGPUFault(err error) bool {
	signs := []string{"nvidia-container", "device driver", "CDI"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}
