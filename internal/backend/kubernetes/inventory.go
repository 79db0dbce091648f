package kubernetes

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/pkg/events"
)

func (c *Cluster) nodeQuery() query[*corev1.Node, *node] {
	return query[*corev1.Node, *node]{api: c.api, resource: nodes, newList: newNodeList, reduce: c.readNode}
}

func (c *Cluster) podUsageQuery(logID string) query[*corev1.Pod, podUsage] {
	return query[*corev1.Pod, podUsage]{
		api: c.api, resource: pods, newList: newPodList, fields: scheduledPods,
		reduce: func(pod *corev1.Pod) podUsage { return c.readPodUsage(pod, logID) },
	}
}

// inventory is a cluster's capacity, and how that differs from what has been reported.
type inventory struct {
	*clusterConfig
	nodes     map[string]*node
	podUsages map[string]podUsages // by node
	nodeOf    map[types.NamespacedName]string
	reported  map[string]events.Node
	offered   []events.Offer
	// touched has the nodes to compare next. deferred has those with only minor changes, which can wait.
	touched, deferred map[string]bool
}

func newInventory(cc *clusterConfig) *inventory {
	return &inventory{
		clusterConfig: cc,
		nodes:         map[string]*node{},
		podUsages:     map[string]podUsages{},
		nodeOf:        map[types.NamespacedName]string{},
		reported:      map[string]events.Node{},
		touched:       map[string]bool{},
		deferred:      map[string]bool{},
	}
}

func (v *inventory) setNode(name types.NamespacedName, n *node, gone bool) {
	v.nodes[name.Name] = n
	v.touched[name.Name] = true
	if gone {
		delete(v.nodes, name.Name)
	}
}

func (v *inventory) setPodUsage(name types.NamespacedName, t podUsage, gone bool) {
	if was, known := v.nodeOf[name]; known {
		if !gone && reflect.DeepEqual(v.podUsages[was][name], t) {
			return
		}
		delete(v.podUsages[was], name)
		if len(v.podUsages[was]) == 0 {
			delete(v.podUsages, was)
		}
		delete(v.nodeOf, name)
		v.touched[was] = true
	}
	if !gone {
		if v.podUsages[t.node] == nil {
			v.podUsages[t.node] = podUsages{}
		}
		v.podUsages[t.node][name] = t
		v.nodeOf[name] = t.node
		v.touched[t.node] = true
	}
}

func (v *inventory) replaceNodes(all map[types.NamespacedName]*node) {
	for name := range v.nodes {
		v.setNode(types.NamespacedName{Name: name}, nil, true)
	}
	for name, n := range all {
		v.setNode(name, n, false)
	}
}

func (v *inventory) replacePodUsages(all map[types.NamespacedName]podUsage) {
	for name := range v.nodeOf {
		if _, kept := all[name]; !kept {
			v.setPodUsage(name, podUsage{}, true)
		}
	}
	for name, t := range all {
		v.setPodUsage(name, t, false)
	}
}

// report returns a node as the log should have it. A pool's offer stands for all its nodes, so they are left
// out and not counted twice. Only a node with tasks from before the pool was declared stays, until they end.
func (v *inventory) report(name string) (_ events.Node, exists bool) {
	n := v.nodes[name]
	here := v.podUsages[name]
	if n == nil || (n.pool != nil && !here.any(func(t podUsage) bool { return t.own && !t.onOffer })) {
		return events.Node{}, false
	}
	return n.with(here), true
}

// take returns what has changed since the last call, or with whole, everything. Minor changes are left out
// unless withMinor is set.
func (v *inventory) take(whole, withMinor bool) (change capacity.Change, changed bool) {
	change.Whole = whole
	if whole {
		clear(v.reported)
		for name := range v.nodes {
			v.touched[name] = true
		}
	}
	if withMinor {
		maps.Copy(v.touched, v.deferred)
	}
	if len(v.touched) == 0 && !whole {
		return change, false
	}
	for _, name := range slices.Sorted(maps.Keys(v.touched)) {
		delete(v.deferred, name)
		was, existed := v.reported[name]
		now, exists := v.report(name)
		switch {
		case !exists && existed:
			delete(v.reported, name)
			change.Gone = append(change.Gone, name)
		case !exists || reflect.DeepEqual(was, now):
		case existed && !withMinor && isMinorChange(was, now):
			v.deferred[name] = true
		default:
			v.reported[name] = now
			change.Nodes = append(change.Nodes, now)
		}
	}
	clear(v.touched)
	change.Offers = v.offers()
	changed = whole || len(change.Nodes)+len(change.Gone) > 0 || !reflect.DeepEqual(change.Offers, v.offered)
	v.offered = change.Offers
	return change, changed
}

// isMinorChange reports whether only small pods have come or gone, as they do all the time on a busy cluster.
func isMinorChange(was, now events.Node) bool {
	const parts = 50
	slight := func(change, capacity int64) bool { return max(change, -change) <= capacity/parts }
	change := now.Outside.Minus(was.Outside)
	now.Outside = was.Outside
	return slight(change.CPUMilli, now.CPUMilli) && slight(change.MemoryBytes, now.MemoryBytes) &&
		slight(change.DiskBytes, now.DiskBytes) &&
		reflect.DeepEqual(was, now)
}

func (v *inventory) offers() (offers []events.Offer) {
	for i := range v.Autoscaled {
		pool := &v.Autoscaled[i]
		offer := events.Offer{Machine: v.poolMachine(pool), Limit: pool.Max}
		for name, n := range v.nodes {
			if n.pool == pool && isTaken(n, v.podUsages[name]) {
				offer.Terms.Taken = min(pool.Max, offer.Terms.Taken+1)
			}
		}
		offers = append(offers, offer)
	}
	return offers
}

// isTaken reports whether a pool's node is unavailable for some reason other than the offer's own tasks,
// which the scheduler counts itself.
func isTaken(n *node, pods podUsages) bool {
	if pods.any(func(pod podUsage) bool { return pod.onOffer }) {
		return false
	}
	return n.cordoned || pods.any(func(pod podUsage) bool { return pod.own || len(pod.gpus) > 0 })
}

func (cc *clusterConfig) offerName(pool *AutoscaledPool) string { return cc.Name + "/" + pool.Name }

func (cc *clusterConfig) poolMachine(pool *AutoscaledPool) events.Machine {
	machine := cc.machine(cc.offerName(pool))
	machine.CPUMilli = int64(pool.CPU)
	machine.MemoryBytes = int64(pool.Memory)
	machine.DiskBytes = int64(pool.Disk)
	machine.CUDA = pool.CUDA
	machine.Price = pool.Price
	machine.Labels = pool.Labels
	machine.StartWithin = *cmp.Or(pool.StartTimeout, new(defaultPoolStartTimeout))
	resource := cmp.Or(pool.Resource, usualResource(pool.GPU.Model))
	machine.GPUs = devices(nil, machine.Name, resource, pool.GPU.Count, events.GPU{Name: pool.GPU.Model})
	return machine
}
