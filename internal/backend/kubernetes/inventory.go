package kubernetes

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/pkg/events"
)

func (c *Cluster) nodeQuery() query[*corev1.Node, *node] {
	return query[*corev1.Node, *node]{api: c.api, resource: nodes, newList: func() runtime.Object { return &corev1.NodeList{} }, reduce: c.readNode}
}

func (c *Cluster) tenantQuery(logID string) query[*corev1.Pod, tenant] {
	return query[*corev1.Pod, tenant]{
		api: c.api, resource: pods, newList: func() runtime.Object { return &corev1.PodList{} }, fields: holdsRoom,
		reduce: func(pod *corev1.Pod) tenant { return c.readTenant(pod, logID) },
	}
}

// inventory is a cluster's capacity, and how that differs from what has been reported.
type inventory struct {
	*layout
	nodes    map[string]*node
	tenants  map[string]tenants // by node
	nodeOf   map[types.NamespacedName]string
	reported map[string]events.Node
	offered  []events.Offer
	// touched has the nodes to look at next. Those in drifted have changed too little to hurry.
	touched, drifted map[string]bool
}

func newInventory(l *layout) *inventory {
	return &inventory{
		layout: l, nodes: map[string]*node{}, tenants: map[string]tenants{}, nodeOf: map[types.NamespacedName]string{},
		reported: map[string]events.Node{}, touched: map[string]bool{}, drifted: map[string]bool{},
	}
}

func (v *inventory) setNode(name types.NamespacedName, n *node, gone bool) {
	v.nodes[name.Name], v.touched[name.Name] = n, true
	if gone {
		delete(v.nodes, name.Name)
	}
}

func (v *inventory) setTenant(name types.NamespacedName, t tenant, gone bool) {
	if was, known := v.nodeOf[name]; known {
		if !gone && reflect.DeepEqual(v.tenants[was][name], t) {
			return
		}
		delete(v.tenants[was], name)
		if len(v.tenants[was]) == 0 {
			delete(v.tenants, was)
		}
		delete(v.nodeOf, name)
		v.touched[was] = true
	}
	if !gone {
		if v.tenants[t.node] == nil {
			v.tenants[t.node] = tenants{}
		}
		v.tenants[t.node][name], v.nodeOf[name], v.touched[t.node] = t, t.node, true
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

func (v *inventory) replaceTenants(all map[types.NamespacedName]tenant) {
	for name := range v.nodeOf {
		if _, kept := all[name]; !kept {
			v.setTenant(name, tenant{}, true)
		}
	}
	for name, t := range all {
		v.setTenant(name, t, false)
	}
}

// report returns a node for the log. A pool's offer stands for all its nodes, so that none
// counts twice; only one that has tasks from before the pool was declared stays until they end.
func (v *inventory) report(name string) (_ events.Node, exists bool) {
	n, here := v.nodes[name], v.tenants[name]
	if n == nil || (n.pool != nil && !here.any(func(t tenant) bool { return t.own && !t.onOffer })) {
		return events.Node{}, false
	}
	return n.with(here), true
}

// take returns what has changed since it was last called, or with whole, everything.
func (v *inventory) take(whole, withDrift bool) (change capacity.Change, changed bool) {
	change.Whole = whole
	if whole {
		clear(v.reported)
		for name := range v.nodes {
			v.touched[name] = true
		}
	}
	if withDrift {
		maps.Copy(v.touched, v.drifted)
	}
	if len(v.touched) == 0 && !whole {
		return change, false
	}
	for _, name := range slices.Sorted(maps.Keys(v.touched)) {
		delete(v.drifted, name)
		was, existed := v.reported[name]
		switch now, exists := v.report(name); {
		case !exists && existed:
			delete(v.reported, name)
			change.Gone = append(change.Gone, name)
		case !exists || reflect.DeepEqual(was, now):
		case existed && !withDrift && onlyDrifted(was, now):
			v.drifted[name] = true
		default:
			v.reported[name], change.Nodes = now, append(change.Nodes, now)
		}
	}
	clear(v.touched)
	change.Offers = v.offers()
	changed = whole || len(change.Nodes)+len(change.Gone) > 0 || !reflect.DeepEqual(change.Offers, v.offered)
	v.offered = change.Offers
	return change, changed
}

// onlyDrifted reports whether small pods have come or gone, as they do all the time on a busy cluster.
func onlyDrifted(was, now events.Node) bool {
	const parts = 50
	slight := func(change, capacity int64) bool { return max(change, -change) <= capacity/parts }
	change := now.Outside.Minus(was.Outside)
	now.Outside = was.Outside
	return slight(change.CPUMilli, now.CPUMilli) && slight(change.MemoryBytes, now.MemoryBytes) && slight(change.DiskBytes, now.DiskBytes) &&
		reflect.DeepEqual(was, now)
}

func (v *inventory) offers() (offers []events.Offer) {
	for i := range v.Autoscaled {
		pool := &v.Autoscaled[i]
		offer := events.Offer{Machine: v.poolMachine(pool), Limit: pool.Max}
		for name, n := range v.nodes {
			// The matcher itself counts the nodes that the offer's own tasks are on.
			if here := v.tenants[name]; n.pool == pool && !here.any(func(t tenant) bool { return t.onOffer }) &&
				(n.cordoned || here.any(func(t tenant) bool { return t.own || len(t.gpus) > 0 })) {
				offer.Terms.Taken = min(pool.Max, offer.Terms.Taken+1)
			}
		}
		offers = append(offers, offer)
	}
	return offers
}

func (l *layout) offerName(pool *AutoscaledPool) string { return l.Name + "/" + pool.Name }

func (l *layout) poolMachine(pool *AutoscaledPool) events.Machine {
	machine := l.machine(l.offerName(pool))
	machine.CPUMilli, machine.MemoryBytes, machine.DiskBytes = int64(pool.CPU), int64(pool.Memory), int64(pool.Disk)
	machine.CUDA, machine.Price, machine.Labels = pool.CUDA, pool.Price, pool.Labels
	machine.StartWithin = *cmp.Or(pool.StartTimeout, new(defaultPoolStartTimeout))
	machine.GPUs = devices(nil, machine.Name, cmp.Or(pool.Resource, usualResource(pool.GPU.Model)), pool.GPU.Count, events.GPU{Name: pool.GPU.Model})
	return machine
}
