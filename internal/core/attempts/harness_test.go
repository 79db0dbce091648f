package attempts_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const fleet = "nodes: [{name: node, count: 4, cpu: 8, memory: 64GB, gpus: [{name: NVIDIA L4, count: 2}]}]"

// gang plays the launcher's shell for one job. Task i is on node-(i+1) and finds port 20000+i.
type gang struct {
	*statetest.World
	t        *testing.T
	job      *state.Job
	progress *attempts.Progress
}

func placed(t *testing.T, specYAML string) *gang {
	g := &gang{World: statetest.New(t, fleet), t: t}
	g.job = g.Submit(specYAML)
	g.place()
	return g
}

func running(t *testing.T, specYAML string) *gang {
	g := placed(t, specYAML)
	g.startAll()
	return g
}

func (g *gang) place() {
	g.t.Helper()
	var tasks []events.Task
	rank := 0
	for _, pool := range g.job.Spec.Pools {
		for range pool.Size() {
			task := events.Task{Pool: pool.Name, Role: pool.Role, Node: fmt.Sprint("node-", len(tasks)+1), Address: fmt.Sprint("192.0.2.", len(tasks)+1)}
			if pool.Role == events.Worker {
				task.Rank = new(rank)
				rank++
			}
			for _, choice := range pool.Resources.GPU {
				for i := range choice.Count {
					task.GPUs = append(task.GPUs, events.TaskGPU{ID: fmt.Sprint(task.Node, "-gpu", i), Milli: events.WholeGPU})
				}
			}
			tasks = append(tasks, task)
		}
	}
	attempt := len(g.job.Attempts) + 1
	g.Apply("matcher", g.job.Fact(&events.JobPlaced{Attempt: attempt, Backend: events.HostsBackend, Tasks: tasks}))
	if len(g.job.Attempts) != attempt {
		g.t.Fatalf("attempt %d could not be placed; the job is %s", attempt, g.job.State)
	}
	g.progress = attempts.NewProgress(attempt, len(tasks), false, g.Now)
}

// takeOver forgets all that is not in the log.
func (g *gang) takeOver() {
	g.progress = attempts.NewProgress(len(g.job.Attempts), len(g.job.Last().Tasks), true, g.Now)
}

func (g *gang) startAll() {
	g.t.Helper()
	for _, seen := range []attempts.Observation{ready, runs} {
		for i := range slices.Backward(g.job.Last().Tasks) { // a job's reducers are its last pool
			g.see(seen, i)
			g.step()
		}
	}
	if g.job.State != events.Running {
		g.t.Fatalf("the job is %s, want running", g.job.State)
	}
}

var (
	ready   = attempts.Observation{Phase: attempts.Ready}
	runs    = attempts.Observation{Phase: attempts.Running, Started: true}
	lost    = attempts.Observation{Phase: attempts.Gone, Failure: events.CodeTaskLost, Detail: "its supervisor died"}
	stopped = attempts.Observation{Phase: attempts.Gone, Started: true, ExitCode: new(143), Failure: events.CodeCancelled}
)

// exit is a task that has just exited, a second after whatever came before.
func (g *gang) exit(code int) attempts.Observation {
	g.Advance(time.Second)
	return attempts.Observation{Phase: attempts.Gone, Started: true, ExitCode: &code, ExitedAt: g.Now}
}

func (g *gang) see(seen attempts.Observation, tasks ...int) {
	for _, i := range tasks {
		seen.Port = 20000 + i
		g.progress.Observe(i, seen)
	}
}

func (g *gang) step() attempts.Decision {
	g.t.Helper()
	decision := attempts.Step(g.State, g.job, g.progress, g.Now)
	g.Apply("launcher", decision.Facts...)
	return decision
}

// expect takes a step, and compares its goals and the types of its facts.
func (g *gang) expect(goals, facts string) attempts.Decision {
	g.t.Helper()
	decision := g.step()
	var types []string
	for _, fact := range decision.Facts {
		types = append(types, strings.TrimSuffix(strings.TrimPrefix(fact.Type(), "berth."), ".v1"))
	}
	gotGoals, gotFacts := strings.Trim(fmt.Sprint(decision.Goals), "[]"), strings.Join(types, " ")
	if gotGoals != goals || gotFacts != facts {
		g.t.Fatalf("got goals %q and facts %q, want %q and %q", gotGoals, gotFacts, goals, facts)
	}
	return decision
}

const (
	finishes = "attempt.ended job.finished"
	requeues = "attempt.ended"
)

// expectOutcome compares the newest attempt's end as "STATE EXIT_CODE CODE: MESSAGE".
func (g *gang) expectOutcome(want string) {
	g.t.Helper()
	outcome, code := g.job.Last().Outcome, "-"
	if outcome == nil {
		g.t.Fatalf("the attempt has no outcome, want %q", want)
	}
	if outcome.ExitCode != nil {
		code = fmt.Sprint(*outcome.ExitCode)
	}
	if got := fmt.Sprintf("%s %s %s: %s", outcome.State, code, outcome.Reason.Code, outcome.Reason.Message); got != want {
		g.t.Errorf("the outcome is %q, want %q", got, want)
	}
}
