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

// IsNodesFault reports whether a pull or a start has failed for the node's disk or GPUs, so that another
// node may do. The daemon gives such failures the same status as a job's own, so only its words can tell.
func IsNodesFault(err error) bool {
	signs := []string{syscall.ENOSPC.Error(), "nvidia-container", "device driver", "CDI"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}
