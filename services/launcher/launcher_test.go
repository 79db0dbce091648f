package launcher_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/backend/host"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/launcher"
)

// rig is a launcher on the hosts backend, with one placed job. The test is the node's agent.
type rig struct {
	*servicetest.Process
	t      *testing.T
	vault  *vault.Vault
	orders *nats.Subscription
	task   output.TaskID
}

func newRig(t *testing.T, specYAML string) *rig {
	w := statetest.New(t, "nodes: [{name: node, cpu: 8, memory: 8GB}]")
	job := w.Submit(specYAML)
	facts, _ := new(scheduler.Scheduler).Round(w.State, w.Now)
	w.Apply("matcher", facts...)
	r := &rig{Process: servicetest.New(t, natstest.Start(t)), t: t, task: output.TaskID{Job: job.ID, Attempt: 1}}
	r.Write("others", w.Log...)
	r.orders = natstest.Subscribe(t, r.Conn, wire.OrderSubject(statetest.Agent))
	var err error
	r.vault, err = vault.Open(t.Context(), r.Conn, "key")
	natstest.Must(t, err)
	return r
}

func (r *rig) start() (stop func()) {
	output, err := output.Open(r.t.Context(), r.Conn, 0)
	natstest.Must(r.t, err)
	return r.Run(func(ctx context.Context, env service.Env) error {
		return launcher.Run(ctx, env, r.vault, host.Runner{Conn: env.Conn, LogID: env.Log.ID(), Output: output, Jobs: env.Log, Logger: env.Logger})
	})
}

// awaitOrder returns the next order with this goal, or with no task if it is empty. On the
// way it passes over repeats of the goals before.
func (r *rig) awaitOrder(goal attempts.Goal, before ...attempts.Goal) wire.Order {
	r.t.Helper()
	for began := time.Now(); time.Since(began) < natstest.Patience; {
		order, got := natstest.Next[wire.Order](r.t, r.orders), attempts.Goal("")
		if len(order.Tasks) > 0 {
			got = order.Tasks[0].Goal
		}
		if got == goal {
			return order
		} else if !slices.Contains(before, got) {
			r.t.Fatalf("got the order %+v, want %q", order, goal)
		}
	}
	r.t.Fatalf("gave up waiting for the goal %q", goal)
	return wire.Order{}
}

func (r *rig) report(agent string, id output.TaskID, seen attempts.Observation) {
	r.t.Helper()
	data, err := json.Marshal(wire.Report{Node: "node", Tasks: []wire.TaskReport{{ID: id, Observation: seen}}})
	natstest.Must(r.t, err)
	natstest.Must(r.t, r.Conn.Publish(wire.AgentSubject(agent, wire.TopicTasks), data))
}

func (r *rig) see(seen attempts.Observation) { r.report(statetest.Agent, r.task, seen) }

func (r *rig) launch() wire.Order {
	r.t.Helper()
	r.awaitOrder(attempts.Prepare)
	r.see(attempts.Observation{Phase: attempts.Ready, Port: 20001})
	return r.awaitOrder(attempts.Start, attempts.Prepare)
}

func (r *rig) awaitState(want events.State) (outcome events.Outcome) {
	r.t.Helper()
	r.Await("the job to be "+string(want), func(st *state.State) bool {
		outcome = st.Job(r.task.Job).Outcome
		return st.Job(r.task.Job).State == want
	})
	return outcome
}

func exit(code int) attempts.Observation {
	return attempts.Observation{Phase: attempts.Gone, Started: true, ExitCode: &code}
}

func TestTaskIsForgottenOnlyByAnOrderThatReflectsItsEnd(t *testing.T) {
	r := newRig(t, "")
	r.start()
	start := r.launch()
	r.see(exit(0))
	forget := r.awaitOrder("", attempts.Start)
	facts := r.Facts(r.task.Job)
	if last := facts[len(facts)-1]; last.Type() != events.TypeJobFinished || forget.Sequence < last.Sequence || forget.Sequence <= start.Sequence {
		t.Errorf("it started at %d and is forgotten at %d, and the log ends with %s at %d", start.Sequence, forget.Sequence, last.Type(), last.Sequence)
	}
	r.report(statetest.Agent, r.task, exit(1))
	r.awaitOrder("")
	r.awaitState(events.Succeeded)
}

func TestLaunchCarriesTheSecretsAndIsRepeatedUntilItIsHeard(t *testing.T) {
	r := newRig(t, "secrets: [TOKEN]\ntime: 1h")
	natstest.Must(t, r.vault.PutSecret(t.Context(), state.SecretKey{Team: "team-a", Name: "TOKEN"}, "swordfish"))
	r.start()
	r.launch()
	how := r.awaitOrder(attempts.Start).Tasks[0].Launch
	for _, want := range []string{"TOKEN=swordfish", "MASTER_PORT=20001"} {
		if !slices.ContainsFunc(how.Env, func(entry []byte) bool { return string(entry) == want }) {
			t.Errorf("the environment %q lacks %s", how.Env, want)
		}
	}
	if how.TimeLimit != time.Hour || how.Grace != 30*time.Second {
		t.Errorf("the limit is %s and the grace period %s", how.TimeLimit, how.Grace)
	}
}

func TestJobWhoseSecretIsGoneNeverStarts(t *testing.T) {
	r := newRig(t, "secrets: [TOKEN]")
	r.start()
	r.awaitOrder(attempts.Prepare)
	r.see(attempts.Observation{Phase: attempts.Ready})
	r.awaitOrder(attempts.Stop, attempts.Prepare) // for all that this launcher knows, an earlier one started it
	r.see(attempts.Observation{Phase: attempts.Gone, Failure: events.CodeCancelled})
	if reason := r.awaitState(events.Failed).Reason; reason.Code != events.CodeStartFailed || !strings.Contains(reason.Message, "TOKEN") {
		t.Errorf("the reason is %+v", reason)
	}
}

func TestNextLauncherWatchesARunningTaskAndCanStopIt(t *testing.T) {
	r := newRig(t, "")
	stop := r.start()
	first := r.launch()
	r.see(attempts.Observation{Phase: attempts.Running, Started: true})
	r.awaitState(events.Running)
	stop()
	r.orders = natstest.Subscribe(t, r.Conn, wire.OrderSubject(statetest.Agent))
	r.start()
	if order := r.awaitOrder(attempts.Watch, attempts.Start); order.Takeover <= first.Takeover || !order.Report {
		t.Errorf("after the takeover %d, the order is %+v", first.Takeover, order)
	}
	r.Write("others", events.Event{Team: "team-a", Subject: r.task.Job, Data: &events.JobCancelling{By: "user-a"}})
	r.awaitOrder(attempts.Stop, attempts.Watch)
	r.see(exit(0))
	r.awaitState(events.Cancelled)
}

func TestOnlyTheTasksOwnAgentSpeaksForIt(t *testing.T) {
	r := newRig(t, "")
	r.start()
	r.launch()
	for agent, wantStored := range map[string]bool{"another": false, statetest.Agent: true} {
		data := wire.Output{ID: r.task, FileEnd: 9, Output: []events.Output{{Data: []byte("text")}}}.Encode()
		answer, err := r.Conn.Request(wire.AgentSubject(agent, wire.TopicOutput), data, natstest.Patience)
		natstest.Must(t, err)
		var reply wire.OutputReply
		natstest.Must(t, json.Unmarshal(answer.Data, &reply))
		if (reply.Next.Bytes == 4) != wantStored {
			t.Errorf("output from %s got %+v", agent, reply)
		}
	}
	r.report("another", r.task, exit(1))
	r.report(statetest.Agent, output.TaskID{Job: r.task.Job, Attempt: 2}, exit(1))
	r.see(exit(0))
	r.awaitState(events.Succeeded)
}

func TestLostNodeEndsTheAttemptAndIsToldToStopItsTask(t *testing.T) {
	r := newRig(t, "requeue: false")
	r.start()
	r.launch()
	var revision uint64
	r.Log.Read(func(st *state.State) { revision = st.Node("node").Revision })
	r.Write("others", events.Event{Team: events.FleetTeam, Data: &events.NodeSilent{Name: "node", Health: events.Lost, Revision: revision}})
	if reason := r.awaitState(events.Failed).Reason; reason.Code != events.CodeNodeLost {
		t.Errorf("the reason is %+v", reason)
	}
	r.awaitOrder("", attempts.Start) // which the node misses
	r.see(attempts.Observation{Phase: attempts.Running, Started: true})
	r.awaitOrder("")
}
