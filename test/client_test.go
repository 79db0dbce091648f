package test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func scriptJob(script string) events.JobSpec {
	return events.JobSpec{Command: events.Command{Script: script}}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), berthtest.Deadline)
	t.Cleanup(cancel)
	return ctx
}

func TestAGoProgramSeesAJobThrough(t *testing.T) {
	berth, ctx := newStack(t, 1).Client(), bounded(t)
	must(t, berth.SetSecret(ctx, events.SecretSet{Name: "TOKEN", Value: "hush"}))
	spec := scriptJob("echo $TOKEN $COLOUR $CUDA_VISIBLE_DEVICES; exit 4")
	spec.Secrets, spec.Resources.GPU = []string{"TOKEN"}, events.GPUChoices{{Model: "H100", Count: 8}}
	plan, err := berth.Plan(ctx, spec)
	must(t, err)
	equal(t, "the plan", plan.Verdict, events.Now)

	accepted, err := berth.Submit(ctx, spec, client.SubmitOptions{Environment: []string{"COLOUR=red"}})
	must(t, err)
	var output []byte
	must(t, berth.Output(ctx, accepted.ID, client.OutputOptions{Follow: true}, func(printed client.Printed) error {
		output = append(output, printed.Data...)
		return nil
	}))
	equal(t, "the output", string(output), "hush red 0,1,2,3,4,5,6,7\n")
	job, err := berth.Wait(ctx, accepted.ID)
	must(t, err)
	equal(t, "the exit code", job.ExitCode, new(4))

	_, err = berth.Cancel(ctx, accepted.ID)
	if refusal, ok := errors.AsType[*events.Refusal](err); !ok || refusal.Reason.Code != events.CodeAlreadyEnded {
		t.Errorf("cancelling an ended job gave %v", err)
	}
	spec.Nodes = new(2)
	_, err = berth.Submit(ctx, spec, client.SubmitOptions{})
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || rejected.Reason.Code != events.CodeNeverFits || rejected.Status.State != events.Rejected {
		t.Errorf("a job that is too large gave %v", err)
	}
	enough := errors.New("enough")
	equal(t, "a visitor's error", errors.Is(berth.Events(ctx, events.EventsQuery{Wait: true}, func(events.Event) error { return enough }), enough), true)
}

func TestLongListsComeWhole(t *testing.T) {
	const nodes, jobs = 400, 600
	home := newStack(t, nodes)
	berth, ctx := home.Client(), bounded(t)
	spec := scriptJob("true")
	spec.WaitForCapacity, spec.NodeLabels = true, map[string]string{"rack": "unbuilt"}
	// Each key is sent twice at once.
	var group errgroup.Group
	group.SetLimit(32)
	ids := make([]string, 2*jobs)
	for i := range ids {
		group.Go(func() error {
			accepted, err := berth.Submit(ctx, spec, client.SubmitOptions{Key: fmt.Sprint(i / 2)})
			if err == nil {
				ids[i] = accepted.ID
			}
			return err
		})
	}
	must(t, group.Wait())
	listed, err := berth.Jobs(ctx, events.JobsQuery{})
	must(t, err)
	distinct := map[string]bool{}
	for _, job := range listed {
		distinct[job.ID] = true
	}
	equal(t, "jobs, and distinct ones", []int{len(listed), len(distinct)}, []int{jobs, jobs})
	for i := 0; i < len(ids); i += 2 {
		equal(t, "the jobs of one key", ids[i], ids[i+1])
	}
	equal(t, "nodes", len(nodeStates(home)), nodes)
	equal(t, "accepted jobs in the log", strings.Count(home.OK("events", "--all"), events.TypeJobAccepted), jobs)

	byFirstLetter := map[byte]int{}
	for id := range distinct {
		byFirstLetter[id[0]]++
		if byFirstLetter[id[0]] == 2 {
			contains(t, "a prefix of several", home.Exits(1, "status", id[:1]).Stderr, "give more of the ID")
			break
		}
	}
}

func TestCallsEndWithTheirPatienceOrTheirContext(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", "fleet.yaml", "--without", "intake")
	berth := home.Client()
	berth.Patience = 200 * time.Millisecond
	_, err := berth.Submit(bounded(t), scriptJob("true"), client.SubmitOptions{})
	contains(t, "the error", fmt.Sprint(err), "intake has not answered")

	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	err = berth.Events(ctx, events.EventsQuery{Wait: true}, func(events.Event) error { cancel(); return nil })
	equal(t, "following until cancelled", errors.Is(err, context.Canceled), true)
}
