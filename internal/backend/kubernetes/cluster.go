// Package kubernetes is the backend that runs each task as a pod.
//
// It talks to the API server through client-go's REST client, with only the types that it
// uses. The clientset would register every API group at each start of the binary.
package kubernetes

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

const (
	defaultNamespace = "berth"
	// Kubernetes tells nothing of a pull's progress, so the whole of one must fit in here.
	defaultStartTimeout     = events.Duration(10 * time.Minute)
	defaultPoolStartTimeout = events.Duration(20 * time.Minute)
)

// layout is what the settings say of a backend. It needs no credentials.
type layout struct {
	Settings
	timeouts events.Timeouts
	template *corev1.Pod
}

func newLayout(settings Settings, policy events.Policy) (*layout, error) {
	template, err := readTemplate(settings.PodTemplate)
	if err != nil {
		return nil, fmt.Errorf("backend %s: %w", settings.Name, err)
	}
	l := &layout{Settings: settings, timeouts: config.FillPolicy(policy).Timeouts, template: template}
	l.addTolerations()
	return l, nil
}

func (l *layout) identity(team string) Identity {
	own := l.Teams[team]
	return Identity{
		Namespace:      cmp.Or(own.Namespace, l.Namespace, defaultNamespace),
		ServiceAccount: cmp.Or(own.ServiceAccount, l.ServiceAccount, l.template.Spec.ServiceAccountName),
	}
}

// machine is what the backend's nodes and offers have in common.
func (l *layout) machine(name string) events.Machine {
	return events.Machine{
		Name: name, Backend: l.Name, BackendKind: kindName, Paid: l.Paid, Terms: events.Terms{Teams: l.AllowedTeams}, WholeGPUs: true,
		Supports:    []string{events.FeatureImage, events.FeatureMounts, events.FeatureSHM},
		Lacks:       map[string]string{events.FeatureProcess: "Kubernetes runs only images"},
		StartWithin: *cmp.Or(l.StartTimeout, new(defaultStartTimeout)),
	}
}

// Cluster is one backend of kind kubernetes.
type Cluster struct {
	*layout
	api   *client
	logID string
}

// New reads the files that the settings name. It does not call the API server.
func New(settings Settings, env backend.Env) (*Cluster, error) {
	l, err := newLayout(settings, env.Policy)
	if err != nil {
		return nil, err
	}
	api, err := newClient(settings.Kubeconfig, settings.Context)
	if err != nil {
		return nil, fmt.Errorf("backend %s: %w", settings.Name, err)
	}
	return &Cluster{layout: l, api: api, logID: env.LogID}, nil
}

// Prober implements backend.Backend.
func (c *Cluster) Prober(logger *slog.Logger) backend.Prober {
	return Prober{Cluster: c, LogID: c.logID, Logger: logger}
}

// Runner implements backend.Backend.
func (c *Cluster) Runner(logger *slog.Logger, output *output.Stream) backend.Runner {
	return Runner{Cluster: c, LogID: c.logID, Output: output, Logger: logger}
}
