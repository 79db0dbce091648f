package kubernetes

import (
	"errors"
	"fmt"
	"net"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func unlessMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// explain names the server in an error. The server's own refusals name the verb and the resource.
func (c *client) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server at %s does not accept berth's credentials: %w", c.server, err)
	case forbiddenDetails(err) != nil && len(forbiddenDetails(err).Causes) == 0:
		// Admission webhooks give no details, and admission policies add a cause.
		return fmt.Errorf("%w at %s: %w", errNoPermission, c.server, err)
	case isStatusError(err):
		return err
	}
	// The URL and the local port differ each time, and would make one outage look like many.
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		err = dial.Err
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("the API server at %s cannot be reached: %w", c.server, err)
}

// explainCreate is explain for a create. The authorizer does not read the body, so a refusal that names
// the new object is from a quota or from admission.
func (c *client) explainCreate(err error) error {
	details := forbiddenDetails(err)
	if details != nil && details.Name != "" {
		return err
	}
	return c.explain(err)
}

// isStatusError reports whether an error is an answer from the API server, and not a failure to reach it.
func isStatusError(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}

// errNoPermission marks a refusal by the API server's authorizer. Quotas and admission use the same status.
var errNoPermission = errors.New("berth lacks a permission")

func lacksPermission(err error) bool { return errors.Is(err, errNoPermission) }

// forbiddenDetails returns the details of a 403, or nil.
func forbiddenDetails(err error) *metav1.StatusDetails {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsForbidden(err) {
		return status.Status().Details
	}
	return nil
}
