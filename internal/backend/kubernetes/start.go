package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

// snag is what keeps a task from starting for now.
type snag struct {
	// kind stays the same while the wording changes. Only a new kind is news, since news restarts the start deadline.
	kind, detail string
	// code, if set, ends the task: at once, or if the snag may pass, after timeouts.start.
	code    events.Code
	mayPass bool
}

// meet tells of a snag, and reports whether it ends the task.
func (t *task) meet(s snag) (fatal bool) {
	if _, met := t.snags[s.kind]; !met {
		t.snags[s.kind] = time.Now()
		if s.code == "" || s.mayPass {
			t.tell(attempts.Observation{Phase: t.seen.Phase, Port: t.seen.Port, Doing: s.detail})
		}
	}
	return s.code != "" && (!s.mayPass || t.reached(t.snags[s.kind].Add(time.Duration(t.Cluster.timeouts.Start))))
}

func serverSnag(err error) snag { return snag{kind: "server", detail: "waiting: " + err.Error()} }

// refusal reads the error of a create.
func refusal(err error) snag {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	s := snag{kind: "refused", detail: err.Error()}
	switch {
	case !ok || lacksPermission(err) || apierrors.IsUnauthorized(err) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) ||
		status.Status().Code >= http.StatusInternalServerError:
		return serverSnag(err)
	case strings.Contains(s.detail, "exceeded quota") || strings.Contains(s.detail, "status unknown for quota"):
		s.kind, s.code, s.mayPass = "quota", events.CodeLaunchFailed, true
	case apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || strings.Contains(s.detail, "service account"):
		s.code = events.CodeLaunchFailed // the settings are at fault, not the job
	default:
		s.code = events.CodeStartFailed
	}
	return s
}

func (t *task) create(ctx context.Context, b blueprint) error {
	// The Secret outlives a pod that someone has removed by force, and proves that it may have run.
	bare := &corev1.Secret{ObjectMeta: b.meta(t.id.Task)}
	err := t.api.tryCreate(ctx, secrets, t.at.Namespace, bare)
	if apierrors.IsAlreadyExists(err) {
		t.end(events.CodeTaskLost, podMissing)
		return nil
	}
	t.held = err == nil
	if t.held {
		err = t.api.create(ctx, pods, t.at.Namespace, b.pod(t.id.Task), nil)
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		t.existed = true
		return nil
	}
	if s := refusal(err); t.meet(s) {
		t.end(s.code, s.detail)
		return nil
	}
	return err
}

// start takes a pod that has not started as far as its goal allows.
func (t *task) start(ctx context.Context, b blueprint, pod *corev1.Pod) error {
	if !awaitsSecret(pod) {
		if s, found := snagOf(pod); found && t.meet(s) {
			return t.stop(ctx, pod, s.code, s.detail)
		}
		return nil
	}
	if t.seen.Phase < attempts.Ready {
		t.tell(attempts.Observation{Phase: attempts.Ready, Port: b.ports()[t.id.Task]})
	}
	if b.Goals[t.id.Task] != attempts.Start || t.released {
		return nil
	}
	places := t.places(b)
	if places == nil {
		t.lookAgain(time.Now().Add(firstRetry))
		return nil
	}
	secret := b.secret(t.id.Task, places)
	secret.Namespace, t.held = t.at.Namespace, false
	if err := t.api.create(ctx, secrets, t.at.Namespace, secret, nil); err != nil && !apierrors.IsAlreadyExists(err) {
		if s := refusal(err); t.meet(s) {
			return t.stop(ctx, pod, s.code, s.detail)
		}
		return err
	}
	// Any change to the pod makes the kubelet try again now, rather than some ten seconds later.
	err := t.api.patch(ctx, pods, t.at, fields{"metadata": fields{"annotations": fields{annotationReleased: "true"}}})
	t.released = err == nil
	return err
}
