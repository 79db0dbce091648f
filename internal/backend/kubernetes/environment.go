package kubernetes

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A pod takes part of its environment from a Secret that does not exist at first. The kubelet
// gives such a pod its address, mounts its volumes and pulls its image, and then waits. Once
// the whole gang waits, the Secrets are made, with the addresses in them. So nothing runs until
// all can, and the gang meets without DNS, a helper image or a change to the task's own.

// Ports lie below those of NodePort services and of outgoing connections, for a template with hostNetwork.
const firstPort, portCount = 20000, 10000

// ports are known without asking anyone, so every launcher finds the same.
func (b blueprint) ports() []int {
	hash := fnv.New32a()
	hash.Write([]byte(b.podName(0)))
	ports := make([]int, len(b.Tasks))
	for i := range ports {
		ports[i] = firstPort + (int(hash.Sum32()%portCount)+i)%portCount
	}
	return ports
}

// whereabouts is what is known of a task only once its pod has been scheduled.
type whereabouts struct{ node, address string }

// variables returns a task's environment, if the gang's pods are at these places.
func (b blueprint) variables(task int, places []whereabouts) map[string]string {
	gang := b.Gang
	gang.Tasks, gang.Ports = slices.Clone(gang.Tasks), b.ports()
	for i := range gang.Tasks {
		gang.Tasks[i].Node, gang.Tasks[i].Address = cmp.Or(gang.Tasks[i].Node, places[i].node), places[i].address
	}
	// Python holds back what it prints to a pipe, which would leave the logs empty for hours.
	variables := map[string]string{"PYTHONUNBUFFERED": "1"}
	for _, entry := range slices.Concat(b.Threads(task), gang.Environment(task)) {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	variables["BERTH_SCRATCH"] = scratchPath
	if len(b.Tasks[task].GPUs) == 0 {
		variables["NVIDIA_VISIBLE_DEVICES"] = "void" // CUDA images say all
	}
	return variables
}

// split parts a task's variables into those that go in its pod, and those that depend on the places.
func (b blueprint) split(task int, places []whereabouts) (early, late map[string]string) {
	early, late = b.variables(task, make([]whereabouts, len(places))), b.variables(task, places)
	maps.DeleteFunc(early, func(name, value string) bool { return late[name] != value })
	maps.DeleteFunc(late, func(name, _ string) bool { _, isEarly := early[name]; return isEarly })
	return early, late
}

func (b blueprint) setEnvironment(container *corev1.Container, task int) {
	early, late := b.split(task, slices.Repeat([]whereabouts{{"somewhere", "somewhere"}}, len(b.Tasks)))
	container.Env = slices.DeleteFunc(container.Env, func(given corev1.EnvVar) bool {
		_, isEarly := early[given.Name]
		_, isLate := late[given.Name]
		return isEarly || isLate || slices.Contains(b.Spec.Secrets, given.Name)
	})
	for _, name := range slices.Sorted(maps.Keys(early)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: literal(early[name])})
	}
	secret := &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: b.podName(task)}}
	container.EnvFrom = append(container.EnvFrom, corev1.EnvFromSource{SecretRef: secret})
}

// secret returns what lets a task's pod start: the job's secrets, its deadline, and where the gang meets.
func (b blueprint) secret(task int, places []whereabouts) *corev1.Secret {
	secret := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: b.meta(task), Immutable: new(true), Data: map[string][]byte{}}
	for _, entry := range slices.Concat(b.Secrets, b.DeadlineVariable()) {
		name, value, _ := strings.Cut(entry, "=")
		secret.Data[name] = []byte(value)
	}
	_, secret.StringData = b.split(task, places)
	return secret
}
