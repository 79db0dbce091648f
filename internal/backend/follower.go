package backend

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Follower is a launcher's memory of the attempts on one backend, during one term. It does no I/O.
type Follower struct {
	backend  string
	takeover uint64
	followed map[string]*Followed // by job
	// dependents has the jobs on each node, in each reservation and of each array, by its name or ID.
	dependents map[string]map[string]bool
	wakes      wakes
	revisits   map[string]bool
	allDue     bool
}

// Followed is a live attempt.
type Followed struct {
	Attempt
	Progress *attempts.Progress
	// What must be fetched from the vault before a task can start.
	EnvironmentName string
	SecretKeys      []state.SecretKey
	Fetched         bool

	dependsOn []string
	wake      time.Time
	wakeIndex int
}

// NewFollower begins the term that took over at a sequence.
func NewFollower(backend string, takeover uint64) *Follower {
	return &Follower{backend: backend, takeover: takeover, followed: map[string]*Followed{}, dependents: map[string]map[string]bool{}, revisits: map[string]bool{}, allDue: true}
}

// Pass decides on the attempts that have news since the last pass. The facts must be in the log
// before the backend is told of the attempts that have changed.
func (l *Follower) Pass(st *state.State, news []events.Event, updates []Update, now time.Time) (facts []events.Event, changed []*Followed) {
	for _, id := range l.due(st, news, updates, now) {
		job := st.Job(id)
		if !st.IsPlaced(id) || job.Last().Backend != l.backend {
			continue
		}
		f := l.follow(st, job, now)
		decision := attempts.Step(st, job, f.Progress, now)
		facts = append(facts, decision.Facts...)
		l.wakes.set(f, decision.Wake)
		if decision.Goals == nil {
			l.forget(f)
		}
		if f.update(job, decision, now) {
			changed = append(changed, f)
		}
	}
	return facts, changed
}

// update reports whether there is anything new to tell the backend.
func (f *Followed) update(job *state.Job, decision attempts.Decision, now time.Time) bool {
	asked, signals := attempts.SpecOf(job), job.Last().Signals[len(f.Signals):]
	sameGoals := slices.Equal(decision.Goals, f.Goals) && decision.StopMode == f.StopMode
	if sameGoals && f.Spec.Time == asked.Time && len(signals) == 0 {
		return false
	}
	f.Goals, f.StopMode = decision.Goals, decision.StopMode
	f.Ports, f.Spec, f.Deadline = f.Progress.Ports(), asked, attempts.Deadline(job, now)
	for _, signalled := range signals {
		f.Signals = append(f.Signals, string(signalled.Signal))
	}
	return true
}

// Revisit has the next pass look at a job.
func (l *Follower) Revisit(job string) { l.revisits[job] = true }

// due returns the jobs that a fact, an observation or a deadline concerns.
func (l *Follower) due(st *state.State, news []events.Event, updates []Update, now time.Time) []string {
	due := l.revisits
	l.revisits = map[string]bool{}
	for _, fact := range news {
		switch data := fact.Data.(type) {
		case *events.JobPlaced, *events.JobCancelling, *events.JobPreempted, *events.JobUpdated,
			*events.JobRequeueing, *events.JobSignalled:
			due[fact.Subject] = true
		case *events.JobHeld:
			for _, victim := range data.Victims[max(0, len(data.Victims)-data.Evicts):] {
				due[victim] = true
			}
		case *events.ArrayChanged:
			for id := range l.dependents[data.ID] {
				_, index, _ := events.SplitMemberID(id)
				if data.Indices.Has(index) {
					due[id] = true
				}
			}
		case *events.NodeSilent:
			maps.Copy(due, l.dependents[data.Name])
		case *events.NodeRemoved:
			maps.Copy(due, l.dependents[data.Name])
		case *events.GPUQuarantined:
			maps.Copy(due, l.dependents[data.Node])
		case *events.ReservationExtended:
			maps.Copy(due, l.dependents[data.ID])
		case *events.SettingsChanged:
			l.allDue = true
		}
	}
	if l.allDue {
		l.allDue = false
		for _, job := range st.Placed() {
			due[job.ID] = true
		}
	}
	for _, update := range updates {
		if f := l.followed[update.Job]; f != nil && f.Progress.Attempt == update.Attempt {
			f.Progress.Observe(update.Task, update.Observation)
			due[update.Job] = true
		}
	}
	for len(l.wakes) > 0 && !l.wakes[0].wake.After(now) {
		due[l.wakes[0].Job] = true
		l.wakes.set(l.wakes[0], time.Time{})
	}
	return slices.Sorted(maps.Keys(due))
}

// NextWake is when a pass is due even if nothing is heard, or zero.
func (l *Follower) NextWake() time.Time {
	if len(l.wakes) == 0 {
		return time.Time{}
	}
	return l.wakes[0].wake
}

func (l *Follower) follow(st *state.State, job *state.Job, now time.Time) *Followed {
	if f := l.followed[job.ID]; f != nil {
		return f
	}
	attempt := job.Last()
	f := &Followed{
		Progress:        attempts.NewProgress(attempt.Number, len(attempt.Tasks), attempt.Sequence < l.takeover, now),
		EnvironmentName: job.Environment,
	}
	f.Gang = attempts.Gang{Job: job.ID, Attempt: attempt.Number, Spec: attempts.SpecOf(job), Tasks: slices.Clone(attempt.Tasks), TraceParent: job.TraceParent}
	for _, task := range attempt.Tasks {
		site := st.SiteOf(task)
		f.Agents, f.Machines, f.Volumes = append(f.Agents, site.Agent), append(f.Machines, site.Machine), site.Volumes
		f.dependsOn = append(f.dependsOn, site.Name)
	}
	if attempt.Reservation != nil {
		f.dependsOn = append(f.dependsOn, attempt.Reservation.ID)
	}
	if array, _, isMember := events.SplitMemberID(job.ID); isMember {
		f.dependsOn = append(f.dependsOn, array)
	}
	for _, name := range f.dependsOn {
		if l.dependents[name] == nil {
			l.dependents[name] = map[string]bool{}
		}
		l.dependents[name][job.ID] = true
	}
	f.Name, f.Team, f.User = job.Name, job.Team, job.User
	f.HostMounts, f.OutputLimit = st.Policy.HostMounts, st.Policy.Limits.Output
	// The settings may have changed while the job was queued.
	if refused := config.RefusedMounts(f.HostMounts, f.Spec.Mounts); len(refused) > 0 {
		f.Progress.Unlaunchable = refused.Error()
	}
	f.SecretKeys, f.UserSince = st.SecretsOf(job), st.NamedSince(job)
	l.followed[job.ID] = f
	return f
}

func (l *Follower) forget(f *Followed) {
	delete(l.followed, f.Job)
	for _, name := range f.dependsOn {
		delete(l.dependents[name], f.Job)
		if len(l.dependents[name]) == 0 {
			delete(l.dependents, name)
		}
	}
}
