package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// readTemplate returns a pod with exactly one container, the task's.
func readTemplate(path string) (*corev1.Pod, error) {
	template := &corev1.Pod{}
	if path != "" {
		data, err := os.ReadFile(path)
		if err == nil {
			err = yaml.UnmarshalStrict(data, template)
		}
		if err == nil {
			err = checkTemplate(template)
		}
		if err != nil {
			return nil, fmt.Errorf("the pod template %s: %w", path, err)
		}
	}
	if len(template.Spec.Containers) == 0 {
		template.Spec.Containers = []corev1.Container{{Name: taskContainer}}
	}
	// As the API server will, so that the probe can keep room for them.
	for i := range template.Spec.InitContainers {
		resources := &template.Spec.InitContainers[i].Resources
		resources.Requests = withDefaults(resources.Limits, withDefaults(resources.Requests, corev1.ResourceList{}))
	}
	return template, nil
}

// checkTemplate refuses the fields that berth would otherwise have to overwrite.
func checkTemplate(template *corev1.Pod) error {
	pod := &template.Spec
	switch {
	case template.Kind != "" && template.Kind != "Pod":
		return fmt.Errorf("it is a %s; write it as a Pod", template.Kind)
	case template.Namespace != "":
		return errors.New("it has a namespace; give that in the settings")
	case pod.NodeName != "" || pod.ActiveDeadlineSeconds != nil || pod.TerminationGracePeriodSeconds != nil ||
		pod.Resources != nil:
		return errors.New("nodeName, activeDeadlineSeconds, " +
			"terminationGracePeriodSeconds and the pod's resources come from the job; remove them")
	case pod.RestartPolicy != "" && pod.RestartPolicy != corev1.RestartPolicyNever:
		return errors.New("berth decides on retries; remove restartPolicy")
	case len(pod.Containers) == 0:
		return nil
	case len(pod.Containers) > 1 || pod.Containers[0].Name != taskContainer:
		return fmt.Errorf("its one container must be called %s; "+
			"put a sidecar under initContainers, with restartPolicy: Always", taskContainer)
	}
	if task := pod.Containers[0]; task.Image != "" || task.Command != nil || task.Args != nil {
		return errors.New("the task's image, command and args come from the job; remove them")
	}
	return nil
}

func (cc *clusterConfig) addTolerations() {
	pod := &cc.template.Spec
	tolerate := func(key, value string, effect corev1.TaintEffect, seconds *int64) {
		toleration := corev1.Toleration{
			Key:               key,
			Operator:          corev1.TolerationOpExists,
			Value:             value,
			Effect:            effect,
			TolerationSeconds: seconds,
		}
		if value != "" {
			toleration.Operator = corev1.TolerationOpEqual
		}
		if !slices.ContainsFunc(pod.Tolerations, func(other corev1.Toleration) bool {
			return other.MatchToleration(&toleration)
		}) {
			pod.Tolerations = append(pod.Tolerations, toleration)
		}
	}
	for _, key := range []string{nvidiaGPU, amdGPU, taintReserved} {
		tolerate(key, "", "", nil)
	}
	for _, given := range cc.Tolerations {
		tolerate(given.Key, given.Value, corev1.TaintEffect(given.Effect), nil)
	}
	// A silent node's pods are evicted when a silent host would be lost, not after the usual five minutes.
	for _, key := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		tolerate(key, "", corev1.TaintEffectNoExecute, new(seconds(time.Duration(cc.timeouts.Lost))))
	}
}

// seconds rounds up, and to at least one, because to Kubernetes a grace period of 0 means not to wait for the kubelet.
func seconds(duration time.Duration) int64 {
	return max(1, int64((duration+time.Second-1)/time.Second))
}
