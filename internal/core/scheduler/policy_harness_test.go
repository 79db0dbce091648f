package scheduler_test

import (
	"slices"

	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Keys to add to a spec.
const (
	preemptible = "\npreemptible: true"
	urgent      = "\npriority: 90"
)

// as makes the next jobs those of a team and a user.
func (w world) as(team, user string) world {
	w.Team, w.User = team, user
	return w
}

func (w world) administer(data any) {
	w.t.Helper()
	w.Apply("intake", events.Event{Team: events.FleetTeam, Data: data})
}

func (w world) setTeam(team events.Team) { w.administer(&events.TeamChanged{Team: team}) }

// settle runs rounds as the service does, until one writes nothing.
func (w world) settle() (all []events.Event) {
	w.t.Helper()
	for range 50 {
		facts := w.round()
		if len(facts) == 0 {
			return all
		}
		all = append(all, facts...)
	}
	w.t.Fatal("the rounds do not fall silent")
	return nil
}

// leave ends a victim's attempt, and puts it back in the queue.
func (w world) leave(victims ...*state.Job) {
	w.t.Helper()
	for _, victim := range victims {
		w.Requeue(victim, victim.Last().Eviction.Reason, 0)
	}
	w.settle()
}

func (w world) finish(jobs ...*state.Job) {
	w.t.Helper()
	for _, job := range jobs {
		w.Succeed(job)
	}
	w.settle()
}

// wantEvicted checks all the evictions that the log has, in any order.
func (w world) wantEvicted(victims ...*state.Job) {
	w.t.Helper()
	var got, want []string
	for _, fact := range w.Log {
		if _, ok := fact.Data.(*events.JobPreempted); ok {
			got = append(got, fact.Subject)
		}
	}
	for _, victim := range victims {
		want = append(want, victim.ID)
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		w.t.Fatalf("the evictions are %v, want %v", got, want)
	}
}

// waits submits a job, and checks the reason that it is given.
func (w world) waits(specYAML string, code events.Code) *state.Job {
	w.t.Helper()
	job := w.Submit(specYAML)
	w.settle()
	w.wantWaiting(job, code)
	return job
}

func (w world) wantWaiting(job *state.Job, code events.Code) {
	w.t.Helper()
	w.wantAt(job, "")
	if job.Waiting.Code != code {
		w.t.Fatalf("%s waits with %+v, want %s", job.ID, job.Waiting, code)
	}
}

func (w world) why(job *state.Job) events.Plan { return explain.Why(w.State, job, w.Now) }

func (w world) submitMany(count int, specYAML string) (jobs []*state.Job) {
	w.t.Helper()
	for range count {
		jobs = append(jobs, w.Submit(specYAML))
	}
	return jobs
}

func placedOf(jobs []*state.Job) (placed int) {
	for _, job := range jobs {
		if job.State != events.Queued {
			placed++
		}
	}
	return placed
}

func gpus(choice string) string { return needs("gpu: " + choice) }

func limit(duration string) string { return "\ntime: " + duration }
