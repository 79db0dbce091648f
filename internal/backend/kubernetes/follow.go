package kubernetes

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	pageSize = 500
	// watchLength bounds how long a connection that has died in silence goes unnoticed.
	watchLength  = 5 * time.Minute
	firstPause   = 200 * time.Millisecond
	longestPause = 5 * time.Second
)

// query selects objects of type O, and keeps a T of each. Unlike an
// informer, it holds only a page of whole objects at a time, and says when it is out of date.
type query[O metav1.Object, T any] struct {
	api      *client
	resource resource
	newList  func() runtime.Object
	// labels and fields are selectors.
	labels, fields string
	namespace      string // empty for all
	keep           func(O) T
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (q query[O, T]) request() *rest.Request {
	return q.resource.at(q.api.rest.Get(), q.namespace).Param("labelSelector", q.labels).Param("fieldSelector", q.fields)
}

func (q query[O, T]) list(ctx context.Context) (kept map[types.NamespacedName]T, version string, err error) {
	kept = map[types.NamespacedName]T{}
	for next := ""; ; {
		page := q.newList()
		if err := q.api.send(ctx, q.request().Param("limit", strconv.Itoa(pageSize)).Param("continue", next), page); err != nil {
			return nil, "", err
		}
		// With copies, what is kept of one item does not pin the whole page.
		err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			kept[nameOf(item.(O))] = q.keep(item.(O))
			return nil
		})
		next = page.(metav1.ListInterface).GetContinue()
		if next == "" || err != nil {
			return kept, page.(metav1.ListInterface).GetResourceVersion(), err
		}
	}
}

// follower is told all that a query finds, by one goroutine.
type follower[T any] struct {
	replace func(map[types.NamespacedName]T)
	change  func(name types.NamespacedName, kept T, gone bool)
	// failed is called with each error, and with nil once changes flow again.
	failed func(error)
}

// follow lists and then watches until ctx ends, and lists again after any error.
func (q query[O, T]) follow(ctx context.Context, f follower[T]) {
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		kept, version, err := q.list(ctx)
		if err == nil {
			f.replace(kept)
		}
		for err == nil {
			began := time.Now()
			version, err = q.watch(ctx, version, f)
			if time.Since(began) > longestPause {
				pause = firstPause
			} else if err == nil {
				// client-go gives a broken connection the look of a watch that has run its course.
				err = sleep(ctx, firstPause)
			}
		}
		if ctx.Err() == nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			f.failed(err)
		}
		_ = sleep(ctx, pause) // the loop sees that ctx has ended
	}
}

func (q query[O, T]) watch(ctx context.Context, version string, f follower[T]) (reached string, err error) {
	ctx, cancel := context.WithTimeout(ctx, watchLength+requestTimeout)
	defer cancel()
	watcher, err := q.request().Param("watch", "true").Param("resourceVersion", version).Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(watchLength.Seconds()))).Watch(ctx)
	if err != nil {
		return "", q.api.explain(err)
	}
	defer watcher.Stop()
	f.failed(nil)
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(O)
		if !ok {
			return "", q.api.explain(apierrors.FromObject(event.Object))
		}
		version = object.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.change(nameOf(object), q.keep(object), event.Type == watch.Deleted)
		}
	}
	return version, q.api.explain(ctx.Err())
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// alarm logs a trouble once, however often it is met.
type alarm struct{ last string }

// ring reports whether err is nil after a trouble.
func (a *alarm) ring(logger *slog.Logger, message string, err error) (over bool) {
	if err == nil {
		over, a.last = a.last != "", ""
	} else if err.Error() != a.last {
		a.last = err.Error()
		logger.Warn(message, "cause", err)
	}
	return over
}

// nudge wakes the goroutine that waits on a channel with room for one.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
