package idle_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/idle"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// bench has one running job on two GPUs. A GPU whose percentage is negative has no reading.
type bench struct {
	*statetest.World
	meter     idle.Meter
	job       *state.Job
	idleSince [2]time.Time
	stale     time.Duration
	measured  int
}

func newBench(t *testing.T, limit time.Duration) *bench {
	b := &bench{World: statetest.New(t, "nodes: [{name: n, gpus: [{name: H100, count: 2}], cpu: 8, memory: 64GB}]")}
	b.limit(limit)
	b.job = b.Submit("")
	task := events.Task{Node: "n"}
	for _, gpu := range b.State.Node("n").GPUs {
		task.GPUs = append(task.GPUs, events.TaskGPU{ID: gpu.ID, Model: gpu.Model, Milli: events.WholeGPU})
	}
	b.Apply("matcher", b.job.Fact(&events.JobPlaced{Attempt: 1, Backend: events.HostsBackend, Tasks: []events.Task{task}}))
	b.Apply("launcher", b.job.Fact(&events.JobStarted{Attempt: 1}))
	b.meter.Step(b.State, events.HostsBackend, func(*state.Site) map[string]*events.GPULoad { return nil }, b.Now)
	return b
}

func (b *bench) limit(limit time.Duration) {
	team := events.Team{Name: b.Team, MaxIdle: events.Duration(limit)}
	b.Apply("intake", events.Event{Team: events.FleetTeam, Data: &events.TeamChanged{Team: team}})
}

// run returns the short types of the facts about the job.
func (b *bench) run(length time.Duration, percents ...int) string {
	var told []string
	for range length / idle.Every {
		loads := map[string]*events.GPULoad{}
		for i, percent := range percents {
			load := &events.GPULoad{Percent: percent, MemoryUsedMiB: 1000, At: b.Now.Add(idle.Every - b.stale)}
			if percent >= events.IdlePercent {
				b.idleSince[i] = time.Time{}
			} else {
				b.idleSince[i] = state.Earliest(b.idleSince[i], b.Now)
				load.IdleSince = new(b.idleSince[i])
			}
			if percent >= 0 {
				loads[b.State.Node("n").GPUs[i].ID] = load
			}
		}
		b.Advance(idle.Every)
		read := func(*state.Site) map[string]*events.GPULoad { return loads }
		for _, fact := range b.meter.Step(b.State, events.HostsBackend, read, b.Now) {
			b.Apply("launcher", fact)
			if fact.Subject == b.job.ID {
				told = append(told, strings.TrimSuffix(strings.TrimPrefix(fact.Type(), "berth."), ".v1"))
			} else {
				b.measured++
			}
		}
	}
	return strings.Join(told, " ")
}

func want(t *testing.T, when, got, facts string) {
	t.Helper()
	if got != facts {
		t.Fatalf("%s, the facts are %q, want %q", when, got, facts)
	}
}

func TestAnIdleJobIsWarnedAndThenStopped(t *testing.T) {
	b := newBench(t, time.Hour)
	want(t, "while one GPU works", b.run(2*time.Hour, 90, 0), "")
	want(t, "before half the limit", b.run(29*time.Minute, 0, 0), "")
	want(t, "at half the limit", b.run(2*time.Minute, 0, 0), "job.idle")
	want(t, "once it works again", b.run(idle.Every, 0, 50), "job.active")
	want(t, "before the limit", b.run(59*time.Minute, 0, 0), "job.idle")
	want(t, "at the limit", b.run(2*time.Minute, 0, 0), "attempt.stopping")
	if code := b.job.Last().Outcome.Reason.Code; code != events.CodeIdle {
		t.Errorf("it stops with the code %s", code)
	}
}

func TestOnlyFreshReadingsOfEveryGPUStopAJob(t *testing.T) {
	b := newBench(t, time.Hour)
	want(t, "with one GPU unread", b.run(2*time.Hour, 0, -1), "")
	want(t, "with both read", b.run(29*time.Minute, 0, 0), "job.idle")
	b.stale = 10 * time.Minute
	want(t, "on readings from before the deadline", b.run(5*time.Minute, 0, 0), "")
	want(t, "without readings", b.run(time.Hour, -1, -1), "")
	b.limit(24 * time.Hour)
	want(t, "under a higher limit", b.run(time.Minute, 0, 0), "job.active")
}

func TestDaysOfReadingsAreCountedWholeInFewFactsAndPoints(t *testing.T) {
	b := newBench(t, 0)
	b.run(3*24*time.Hour, 80, 40)
	b.run(24*time.Hour+4*time.Second, 100, 0)
	ended := b.job.Fact(&events.AttemptEnded{Attempt: 1, Outcome: events.Outcome{State: events.Succeeded}})
	for _, fact := range b.meter.Before([]events.Event{ended}) {
		b.Apply("launcher", fact)
	}
	var held state.Held
	all := func(_, _ string) bool { return true }
	b.State.Spent(all, time.Time{}, b.Now.Add(time.Hour), b.Now, func(_ state.Account, spent state.Spending) { held = held.Plus(spent.Held) })
	wanted := 24 + 4.0/3600
	if math.Abs(held.IdleHours-wanted) > 1e-6 || math.Abs(b.job.Last().IdleHours-wanted) > 1e-6 {
		t.Errorf("the ledger has %v idle hours and the attempt %v, want %v", held.IdleHours, b.job.Last().IdleHours, wanted)
	}
	points := b.job.Last().Plot()
	first, last := points[0], points[len(points)-1]
	if len(points) > 100 || b.measured > 700 || first.Percent != 60 || first.LeastPercent != 40 || last.LeastPercent != 0 || !last.Until.Equal(b.Now) {
		t.Errorf("%d facts gave %d points, from %+v to %+v", b.measured, len(points), first, last)
	}
}

func TestAWarningIsWithdrawnWithoutReadings(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		b := newBench(t, time.Hour)
		want(t, "at half the limit", b.run(31*time.Minute, 0, 0), "job.idle")
		if restarts {
			b.meter = idle.Meter{}
		}
		want(t, "without readings", b.run(time.Minute), "")
		b.limit(0)
		want(t, "without a limit", b.run(time.Minute), "job.active")
	}
}
