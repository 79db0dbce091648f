package servers

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// WithLocalStack calls use with a stack that listens on no port and leaves nothing behind.
// It has no stored secrets, so the job's are taken from the caller's variables.
func (o *OfferFlags) WithLocalStack(
	ctx context.Context,
	job events.JobSpec,
	use func(context.Context, *client.Client) error,
) error {
	if job.WaitForCapacity {
		return console.Usagef(
			"wait_for_capacity: no node can join a throwaway stack, so the job might wait for ever; " +
				"remove it, or use berth up")
	}
	for _, name := range job.Secrets {
		if o.Getenv(name) == "" {
			return console.Usagef(
				"secrets: a throwaway stack takes the secret %s from the variable of that name, which is not set", name)
		}
	}
	offer, err := o.offer()
	if err != nil {
		return err
	}
	if !jobspec.HasImage(job) {
		offer.Docker = agent.Docker{} // a slow daemon must not hold up a job that has no use for it
	}
	home, err := os.MkdirTemp("", "berth-local-")
	if err != nil {
		return err
	}
	defer func() { _ = agent.RemoveTree(home) }() // it is in the temporary folder in any case

	// The stack must not pick up the credentials or the key of a real one.
	getenv := func(name string) string {
		if strings.HasPrefix(name, "NATS_") || strings.HasPrefix(name, "BERTH_") {
			return ""
		}
		return o.Getenv(name)
	}
	// Its one user is its operator too.
	var settings config.Settings
	for _, mount := range job.Mounts {
		if mount.Source != "" {
			settings.HostMounts = append(settings.HostMounts, events.HostMount{Path: mount.Source})
		}
	}
	process := stack.Process{Home: home, Settings: settings, Getenv: getenv, Logger: o.Logger(slog.LevelWarn)}
	// The variables may be meant for the job, so what berth cannot use of them does not stop it.
	process.Tracing, err = telemetry.OpenTracing(process.Logger)
	if err != nil {
		o.Notef("no spans are exported: %v", err)
	}
	defer process.Tracing.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ready := make(chan stack.Running, 1)
	stopped := make(chan error, 1)
	go func() {
		defer stop()
		stopped <- stack.Up(ctx, stack.UpOptions{
			Process: process, Offer: offer,
			Ready: func(running stack.Running) { ready <- running },
		})
	}()
	select {
	case running := <-ready:
		err = o.useLocalStack(ctx, running, job, use)
	case <-ctx.Done():
	}
	stop()
	return errors.Join(<-stopped, err)
}

func (o *OfferFlags) useLocalStack(
	ctx context.Context,
	running stack.Running,
	job events.JobSpec,
	use func(context.Context, *client.Client) error,
) error {
	berth, err := client.Connect(running.Config, running.Options...)
	if err != nil {
		return err
	}
	defer berth.Close()
	for _, name := range job.Secrets {
		if err := berth.SetSecret(ctx, events.SecretSet{Name: name, Value: o.Getenv(name)}); err != nil {
			return err
		}
	}
	return use(ctx, berth)
}
