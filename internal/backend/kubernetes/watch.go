package kubernetes

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// watchLength bounds how long a connection that has died silently goes unnoticed.
const watchLength = 5 * time.Minute

// query selects objects of type O, and reduces each to a T. client-go does the paging and the watching.
// An informer would hold a whole list of full objects at once; this holds only one page of them.
type query[O metav1.Object, T any] struct {
	api      *client
	resource resource
	newList  func() runtime.Object
	// labels and fields are selectors.
	labels, fields string
	namespace      string // empty for all
	reduce         func(O) T
}

// reduced takes an object's place in a list.
type reduced[T any] struct {
	name  types.NamespacedName
	value T
}

func (*reduced[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (r *reduced[T]) DeepCopyObject() runtime.Object { return r } // nothing changes it

func newNodeList() runtime.Object { return &corev1.NodeList{} }
func newPodList() runtime.Object  { return &corev1.PodList{} }

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (q query[O, T]) request() *rest.Request {
	return q.resource.at(q.api.rest.Get(), q.namespace).
		Param("labelSelector", q.labels).
		Param("fieldSelector", q.fields)
}

// page reads one page, and reduces its items. It never passes on a resource version, with which the
// server might answer from a stale cache, and without paging.
func (q query[O, T]) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	const pageSize = 500
	full := q.newList()
	request := q.request().Param("limit", strconv.Itoa(pageSize)).Param("continue", options.Continue)
	err := q.api.send(ctx, request, full)
	if apierrors.IsResourceExpired(err) {
		// client-go would ask for all in one answer, and take the first page for that.
		return nil, fmt.Errorf("the list of %s has expired between two pages", q.resource.name)
	} else if err != nil {
		return nil, err
	}
	page := &internalversion.List{}
	page.ResourceVersion = full.(metav1.ListInterface).GetResourceVersion()
	page.Continue = full.(metav1.ListInterface).GetContinue()
	// Each item is copied, so that what is kept of one does not keep the whole page in memory.
	err = meta.EachListItemWithAlloc(full, func(item runtime.Object) error {
		page.Items = append(page.Items, &reduced[T]{nameOf(item.(O)), q.reduce(item.(O))})
		return nil
	})
	return page, err
}

// list reads all the objects once.
func (q query[O, T]) list(ctx context.Context) (map[types.NamespacedName]T, error) {
	all, _, err := pager.New(q.page).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return byName[T](all.(*internalversion.List).Items), nil
}

func byName[T, Item any](items []Item) map[types.NamespacedName]T {
	all := make(map[types.NamespacedName]T, len(items))
	for _, item := range items {
		one := any(item).(*reduced[T])
		all[one.name] = one.value
	}
	return all
}

// handler receives what a watch finds. Its functions are called with the lock held.
type handler[T any] struct {
	lock    *sync.Mutex
	replace func(map[types.NamespacedName]T)
	change  func(name types.NamespacedName, value T, gone bool)
	// status gets the error of each failed request, and nil once changes arrive again.
	status func(error)
}

// watch lists the objects and then passes on each change, until ctx ends.
func (q query[O, T]) watch(ctx context.Context, h handler[T]) {
	w := &watcher[O, T]{query: q, handler: h, endWatch: func() {}}
	defer func() { w.endWatch() }()
	retry := &wait.Backoff{Duration: firstRetry, Factor: 2, Cap: longestRetry, Steps: math.MaxInt32}
	options := cache.ReflectorOptions{Name: q.resource.name, Backoff: retry}
	source := &cache.ListWatch{ListWithContextFunc: w.listPage, WatchFuncWithContext: w.openWatch}
	cache.NewReflectorWithOptions(pagedOnly{source}, nil, w, options).RunWithContext(ctx)
}

// pagedOnly turns off the reflector's streamed lists, which would bypass the reduction in query.page.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// watcher connects a reflector to a handler. It is the reflector's store, and keeps nothing itself.
type watcher[O metav1.Object, T any] struct {
	query[O, T]
	handler[T]
	endWatch context.CancelFunc
}

func (w *watcher[O, T]) listPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	page, err := w.page(ctx, options)
	if err != nil {
		w.reportStatus(ctx, err)
	}
	return page, err
}

func (w *watcher[O, T]) openWatch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w.endWatch()
	limited, cancel := context.WithTimeout(ctx, watchLength+requestTimeout)
	w.endWatch = cancel
	opened, err := w.request().
		Param("watch", "true").
		Param("resourceVersion", options.ResourceVersion).
		Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(watchLength.Seconds()))).
		Watch(limited)
	w.reportStatus(ctx, w.api.explain(err))
	return opened, err
}

// reportStatus leaves out an expired resource version, which is no outage: the reflector lists again.
func (w *watcher[O, T]) reportStatus(ctx context.Context, err error) {
	if ctx.Err() != nil || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	w.status(err)
}

func (w *watcher[O, T]) Add(object any) error    { return w.apply(object.(O), false) }
func (w *watcher[O, T]) Update(object any) error { return w.apply(object.(O), false) }
func (w *watcher[O, T]) Delete(object any) error { return w.apply(object.(O), true) }
func (w *watcher[O, T]) Resync() error           { return nil }

func (w *watcher[O, T]) apply(object O, gone bool) error {
	value := w.reduce(object)
	w.lock.Lock()
	defer w.lock.Unlock()
	w.change(nameOf(object), value, gone)
	return nil
}

func (w *watcher[O, T]) Replace(items []any, _ string) error {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.replace(byName[T](items))
	return nil
}
