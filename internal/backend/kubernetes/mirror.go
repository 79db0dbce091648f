package kubernetes

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/backend"
)

// mirrorTries bounds the tries at nodes that others keep changing.
const mirrorTries = 5

// Reflect implements backend.Mirror. It reads the nodes afresh each time, which is what repairs drift.
func (c *Cluster) Reflect(ctx context.Context, reserved []backend.ReservedNode) error {
	wanted := map[string]string{}
	for _, node := range reserved {
		wanted[node.Node] = labelValue(node.Name)
	}
	patches := query[*corev1.Node, fields]{
		api: c.api, resource: nodes, newList: newNodeList,
		reduce: func(node *corev1.Node) fields { return marks(node.ObjectMeta, node.Spec.Taints, wanted[node.Name]) },
	}
	for try := 1; ; try++ {
		all, err := patches.list(ctx)
		if err != nil {
			return err
		}
		for name, patch := range all {
			if patch == nil {
				continue
			}
			failure := unlessMissing(c.api.patch(ctx, nodes, name, patch))
			if failure != nil && !isStatusError(failure) {
				return failure
			} else if failure != nil && err == nil {
				err = fmt.Errorf("mark the node %s: %w", name.Name, failure)
			}
		}
		if !apierrors.IsConflict(err) || try == mirrorTries {
			return err
		}
	}
}

// marks returns the patch that marks a node for a reservation, or with "" for none. It is nil if none is needed.
func marks(node metav1.ObjectMeta, taints []corev1.Taint, reservation string) fields {
	isOurs := func(taint corev1.Taint) bool { return taint.Key == taintReserved }
	wanted := slices.DeleteFunc(slices.Clone(taints), isOurs)
	label, labelled := node.Labels[labelReservation]
	var value any // null removes the label
	right := !labelled && len(wanted) == len(taints)
	if reservation != "" {
		taint := corev1.Taint{Key: taintReserved, Value: reservation, Effect: corev1.TaintEffectNoSchedule}
		value = reservation
		wanted = append(wanted, taint)
		right = label == reservation && len(wanted) == len(taints) && slices.Contains(taints, taint)
	}
	if right {
		return nil
	}
	// Taints can only be replaced as a whole, so the version makes sure that nobody else's is lost.
	return fields{
		"metadata": fields{"resourceVersion": node.ResourceVersion, "labels": fields{labelReservation: value}},
		"spec":     fields{"taints": wanted},
	}
}
