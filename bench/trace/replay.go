package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/spec"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

type result struct {
	startup time.Duration
	// Both count from the first request: to the last verdict, and to the last job.finished.
	accepting, elapsed time.Duration
	peakUp, peakAll    int64
	facts              int
	audit              audit.Report
	// The processor time of up itself, and of its supervisors with their tasks.
	cpuUp, cpuTasks time.Duration
	tooLarge        []string // pods that no node could hold, and that were refused for it
	faults          []error  // any other that was refused, and those that did not succeed
}

func (s site) replay(ctx context.Context, fleet spec.Fleet, jobs []events.JobSpec, senders int) (r result, err error) {
	path := filepath.Join(s.folder, "fleet.json")
	encoded, err := json.Marshal(fleet)
	if err := errors.Join(err, os.WriteFile(path, encoded, 0o600)); err != nil {
		return r, err
	}
	began := time.Now()
	pid, stop, err := s.up(ctx, "trace", "--fleet", path)
	if err != nil {
		return r, err
	}
	defer stop()
	r.startup = time.Since(began)
	config, err := client.ReadConfig(filepath.Join(s.folder, "trace"))
	if err != nil {
		return r, err
	}
	berth, err := client.Connect(config)
	if err != nil {
		return r, err
	}
	defer berth.Close()

	peak := s.watchMemory()
	err = r.runJobs(ctx, config, berth, fleet, jobs, senders)
	if r.peakAll = peak(); err != nil {
		return r, err
	}
	if r.peakUp, err = memoryOf(pid, "status", "VmHWM"); err != nil {
		return r, err
	}
	if r.cpuUp, r.cpuTasks, err = processorTimeOf(pid); err != nil {
		return r, err
	}
	var facts []events.Event
	err = berth.Events(ctx, events.EventsQuery{}, func(fact events.Event) error {
		facts = append(facts, fact)
		return nil
	})
	r.facts, r.audit = len(facts), audit.Check(facts)
	if err == nil && r.audit.Jobs+len(r.tooLarge) != len(jobs) {
		r.faults = append(r.faults, fmt.Errorf("the log has %d of the %d jobs", r.audit.Jobs, len(jobs)))
	}
	return r, err
}

func (r *result) runJobs(ctx context.Context, config client.Config, berth *client.Client, fleet spec.Fleet, jobs []events.JobSpec, senders int) error {
	conn, err := nats.Connect(config.NATSURL, nats.UserInfo(config.NATSUser, config.NATSPassword), nats.NoReconnect(), nats.SyncQueueLen(16*len(jobs)))
	if err != nil {
		return err
	}
	defer conn.Close()
	tail, err := conn.SubscribeSync("berth.event." + config.Team + "." + events.NounJob + ".*")
	if err := errors.Join(err, conn.Flush()); err != nil {
		return err
	}

	began := time.Now()
	var mu sync.Mutex
	sending, sendingCtx := errgroup.WithContext(ctx)
	sending.SetLimit(senders)
	for _, job := range jobs {
		sending.Go(func() error {
			_, err := berth.Submit(sendingCtx, job, client.SubmitOptions{})
			rejected, refused := errors.AsType[*client.RejectedError](err)
			if !refused {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if rejected.Reason.Code == events.CodeNeverFits && !fitsSomewhere(fleet, job.Resources) {
				r.tooLarge = append(r.tooLarge, job.Name)
			} else {
				r.faults = append(r.faults, fmt.Errorf("%s was refused: %w", job.Name, err))
			}
			return nil
		})
	}
	if err := sending.Wait(); err != nil {
		return err
	}
	r.accepting = time.Since(began)

	for left := len(jobs) - len(r.tooLarge) - len(r.faults); left > 0; {
		var fact events.Event
		message, err := tail.NextMsgWithContext(ctx)
		if err == nil {
			err = fact.UnmarshalJSON(message.Data)
		}
		if err != nil {
			return fmt.Errorf("waiting for %d jobs: %w", left, err)
		}
		if finished, ok := fact.Data.(*events.JobFinished); ok {
			if left--; finished.State != events.Succeeded {
				r.faults = append(r.faults, fmt.Errorf("%s %s: %s", finished.Name, finished.State, finished.Reason.Message))
			}
		}
	}
	r.elapsed = time.Since(began)
	return nil
}

// fitsSomewhere checks a refusal by the trace's own columns.
func fitsSomewhere(fleet spec.Fleet, wanted events.Resources) bool {
	return slices.ContainsFunc(fleet.Nodes, func(node spec.FleetNode) bool {
		hasGPUs := len(wanted.GPU) == 0 || slices.ContainsFunc(wanted.GPU, func(choice events.GPUChoice) bool {
			return len(node.GPUs) > 0 && *node.GPUs[0].Count >= choice.Count && (choice.Model == "" || choice.Model == node.GPUs[0].Name)
		})
		return hasGPUs && node.CPU >= *wanted.CPU && node.Memory >= wanted.Memory
	})
}
