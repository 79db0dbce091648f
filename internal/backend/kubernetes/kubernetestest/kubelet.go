//go:build linux

package kubernetestest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Images with which the played kubelet does something other than run the pod's command.
const (
	ImageMissing = "example/missing" // its pull fails
	ImageHungry  = "example/hungry"  // its container is reported as killed for memory, if it fails
)

// kubelet plays that of every node. It runs a pod's first container as a process of the
// test's host, with no image, no mounts and no limits, and gives each pod a loopback address.
type kubelet struct {
	*Cluster
	ctx     context.Context
	port    int32
	workers sync.WaitGroup

	mu      sync.Mutex
	pods    map[types.UID]*podWorker
	stalled map[string]bool
}

func startKubelet(c *Cluster) *kubelet {
	k := &kubelet{Cluster: c, ctx: c.t.Context(), pods: map[types.UID]*podWorker{}, stalled: map[string]bool{}}
	routes := http.NewServeMux()
	routes.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", k.serveLog)
	server := httptest.NewTLSServer(routes)
	k.port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	k.workers.Go(func() {
		for k.pause() {
			k.watch()
		}
	})
	c.t.Cleanup(func() {
		k.workers.Wait()
		server.CloseClientConnections()
		server.Close()
	})
	return k
}

// Stall has a node's kubelet ignore every pod from now on, as a dead one would, until it is
// called with false.
func (c *Cluster) Stall(node string, stalled bool) {
	c.kubelet.mu.Lock()
	defer c.kubelet.mu.Unlock()
	c.kubelet.stalled[node] = stalled
	for _, w := range c.kubelet.pods {
		w.nudge()
	}
}

func (k *kubelet) pause() (goOn bool) {
	select {
	case <-time.After(100 * time.Millisecond):
		return true
	case <-k.ctx.Done():
		return false
	}
}

func (k *kubelet) watch() {
	stream, err := k.open(http.MethodGet, "/api/v1/pods?watch=true&fieldSelector=spec.nodeName!=", nil)
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	for decoder := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object *corev1.Pod
		}
		if decoder.Decode(&event) != nil || event.Type == "ERROR" {
			return
		}
		k.mu.Lock()
		w := k.pods[event.Object.UID]
		if w == nil {
			n := len(k.pods)
			w = &podWorker{
				kubelet: k,
				address: fmt.Sprintf("127.1.%d.%d", n/250, 1+n%250),
				wake:    make(chan struct{}, 1),
			}
			k.pods[event.Object.UID] = w
			k.workers.Go(w.run)
		}
		w.pod = event.Object
		w.vanished = event.Type == "DELETED"
		w.nudge()
		k.mu.Unlock()
	}
}

// podWorker sees one pod through. Like a real one, it tries again when the pod changes.
type podWorker struct {
	*kubelet
	address string
	wake    chan struct{}
	log     containerLog
	// These are under the kubelet's lock.
	pod               *corev1.Pod
	vanished, cleared bool
}

func (w *podWorker) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// next waits for news of the pod, or for done. It returns nil once the pod or the test is gone.
func (w *podWorker) next(done <-chan struct{}) *corev1.Pod {
	for {
		select {
		case <-w.wake:
		case <-done:
			done = nil
		case <-w.ctx.Done():
			return nil
		}
		w.mu.Lock()
		pod := w.pod
		vanished := w.vanished
		stalled := w.stalled[w.pod.Spec.NodeName]
		w.mu.Unlock()
		if vanished {
			return nil
		} else if !stalled {
			return pod
		}
	}
}

func (w *podWorker) run() {
	pod := w.next(nil)
	last := ""
	for ; pod != nil; pod = w.next(nil) {
		if pod.DeletionTimestamp != nil {
			w.report(pod, corev1.PodFailed, corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"},
			})
			break
		}
		command, waiting := w.prepare(pod)
		if command != nil {
			pod = w.execute(pod, command)
			break
		} else if waiting.Message != last {
			last = waiting.Message
			w.report(pod, corev1.PodPending, corev1.ContainerState{Waiting: waiting})
		}
	}
	for pod != nil && pod.DeletionTimestamp == nil {
		pod = w.next(nil)
	}
	w.mu.Lock()
	w.cleared = true
	w.mu.Unlock()
	if pod != nil {
		w.insist(http.MethodDelete, PodPath(pod)+"?gracePeriodSeconds=0", nil, nil)
	}
}

// insist outlasts an API server that is down. It reports whether the object exists.
func (w *podWorker) insist(method, path string, body, into any) (found bool) {
	for {
		if err := w.call(method, path, body, into); err == nil || errors.Is(err, errNotFound) || !w.pause() {
			return err == nil
		}
	}
}

func (w *podWorker) report(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	container := pod.Spec.Containers[0]
	w.insist(http.MethodPatch, PodPath(pod)+"/status", map[string]any{"status": corev1.PodStatus{
		Phase: phase, PodIP: w.address, PodIPs: []corev1.PodIP{{IP: w.address}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: container.Name, Image: container.Image, State: state}},
	}}, nil)
}

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// prepare returns the container's process, or why there can be none yet.
func (w *podWorker) prepare(pod *corev1.Pod) (*exec.Cmd, *corev1.ContainerStateWaiting) {
	container := pod.Spec.Containers[0]
	if container.Image == ImageMissing {
		return nil, &corev1.ContainerStateWaiting{
			Reason:  "ErrImagePull",
			Message: fmt.Sprintf("failed to pull image %q: not found", container.Image),
		}
	}
	env := map[string]string{"PATH": os.Getenv("PATH")}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(found string) string {
			if found == "$$" {
				return "$"
			} else if value, known := env[found[2:len(found)-1]]; known {
				return value
			}
			return found
		})
	}
	for _, source := range container.EnvFrom {
		var secret corev1.Secret
		if !w.insist(http.MethodGet, "/api/v1/namespaces/"+pod.Namespace+"/secrets/"+source.SecretRef.Name,
			nil, &secret) {
			return nil, &corev1.ContainerStateWaiting{
				Reason:  "CreateContainerConfigError",
				Message: fmt.Sprintf("secret %q not found", source.SecretRef.Name),
			}
		}
		for name, value := range secret.Data {
			env[name] = string(value)
		}
	}
	for _, variable := range container.Env {
		env[variable.Name] = expand(variable.Value)
	}
	words := []string{"sleep", "1000"} // every image's own command
	if len(container.Command) > 0 {
		words = nil
	}
	for _, word := range container.Command {
		words = append(words, expand(word))
	}
	command := exec.Command(words[0], words[1:]...)
	command.Dir, _ = os.MkdirTemp(w.folder, "pod-") // without it, the start fails
	for name, value := range env {
		for _, mount := range container.VolumeMounts {
			if mount.Name == "berth-scratch" && value == mount.MountPath {
				value = command.Dir
			}
		}
		command.Env = append(command.Env, name+"="+value)
	}
	return command, nil
}

// execute returns the newest pod once its container has ended.
func (w *podWorker) execute(pod *corev1.Pod, command *exec.Cmd) (newest *corev1.Pod) {
	defer w.log.close()
	command.Stdout = &w.log
	command.Stderr = &w.log
	command.WaitDelay = time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	ended := &corev1.ContainerStateTerminated{StartedAt: metav1.Now(), Reason: "Error"}
	if err := command.Start(); err != nil {
		ended = &corev1.ContainerStateTerminated{
			Reason: "StartError", Message: err.Error(), ExitCode: 128, FinishedAt: metav1.Now(),
		}
		w.report(pod, corev1.PodFailed, corev1.ContainerState{Terminated: ended})
		return pod
	}
	exited := make(chan struct{})
	kill := func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) } // the group may be empty
	go func() {
		defer close(exited)
		_ = command.Wait() // ProcessState has the outcome
		kill()
		ended.FinishedAt = metav1.Now()
	}()
	w.report(pod, corev1.PodRunning, corev1.ContainerState{
		Running: &corev1.ContainerStateRunning{StartedAt: ended.StartedAt},
	})
	for warned, over := false, false; !over; {
		newest = w.next(exited)
		if newest == nil {
			_ = command.Process.Kill() // it may have ended
			<-exited
			return nil
		} else if newest.DeletionTimestamp != nil {
			if !warned {
				// A runtime signals only the container's first process.
				warned = true
				_ = command.Process.Signal(syscall.SIGTERM)
			}
			// A later deletion may have shortened the grace period.
			defer time.AfterFunc(time.Duration(*newest.DeletionGracePeriodSeconds)*time.Second, func() {
				_ = command.Process.Kill()
			}).Stop()
		}
		select {
		case <-exited:
			over = true
		default:
		}
	}
	w.log.close()
	phase := corev1.PodFailed
	ended.ExitCode = int32(command.ProcessState.ExitCode())
	if ended.ExitCode < 0 {
		ended.ExitCode = 128 + int32(command.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}
	if ended.ExitCode == 0 {
		phase = corev1.PodSucceeded
		ended.Reason = "Completed"
	} else if pod.Spec.Containers[0].Image == ImageHungry {
		ended.Reason = "OOMKilled"
	}
	w.report(pod, phase, corev1.ContainerState{Terminated: ended})
	return newest
}
