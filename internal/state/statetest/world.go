// Package statetest gives the tests of the cores a state to decide on, built from the same
// files and facts as in production.
package statetest

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Agent is the agent that speaks for the nodes of New.
const Agent = "agent-a"

// World is a state, the log that led to it, and a clock that only the test moves.
type World struct {
	State *state.State
	Now   time.Time
	Log   []events.Event
	// Team and User own the jobs of Submit.
	Team, User string

	t    testing.TB
	jobs int
}

// New returns a world with the nodes of a fleet file, or with none if it is empty.
func New(t testing.TB, fleetYAML string) *World {
	t.Helper()
	w := &World{
		State: state.New(),
		Now:   time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC),
		Team:  "team-a",
		User:  "user-a",
		t:     t,
	}
	// So every state that a test of a core ends in also tests the snapshot.
	t.Cleanup(func() {
		if _, isTest := t.(*testing.T); isTest && w.State.Apply(events.Event{}) == nil {
			w.CheckSnapshot()
		}
	})
	if fleetYAML != "" {
		w.Report(Agent, Nodes(t, fleetYAML)...)
	}
	return w
}

// Nodes reads a fleet file, for a test that changes the nodes before it reports them.
func Nodes(t testing.TB, fleetYAML string) []events.Node {
	t.Helper()
	nodes, err := config.ReadFleet("fleet.yaml", []byte(fleetYAML))
	if err != nil {
		t.Fatalf("reading the fleet:\n%v", err)
	}
	return nodes
}

// Apply appends facts as a service would. Each goes through its JSON, so that what is
// folded is the wire form. It returns the facts as they stand in the log.
func (w *World) Apply(service string, facts ...events.Event) []events.Event {
	w.t.Helper()
	start := len(w.Log)
	for _, fact := range facts {
		fact.Sequence = w.State.Sequence + 1
		fact.Source = state.Source(service)
		fact.Time = w.Now
		fact.ID = fmt.Sprintf("fact-%d", fact.Sequence)
		var logged events.Event
		encoded, err := json.Marshal(fact)
		if err == nil {
			err = json.Unmarshal(encoded, &logged)
		}
		if err == nil {
			err = w.State.Apply(logged)
		}
		if err != nil {
			w.t.Fatalf("applying %s: %v", fact.Type(), err)
		}
		w.Log = append(w.Log, logged)
	}
	return slices.Clip(w.Log[start:])
}

// CheckSnapshot fails the test unless a snapshot gives the state back.
func (w *World) CheckSnapshot() {
	w.t.Helper()
	if loaded, err := Reload(w.State); err != nil {
		w.t.Errorf("the snapshot at fact %d: %v", w.State.Sequence, err)
	} else if difference := Difference(w.State, loaded); difference != "" {
		w.t.Errorf("the snapshot at fact %d gives another state; %s", w.State.Sequence, difference)
	}
}

// Advance moves the clock on.
func (w *World) Advance(by time.Duration) { w.Now = w.Now.Add(by) }

// Report has an agent report all of its nodes. Those that it leaves out are removed.
func (w *World) Report(agent string, nodes ...events.Node) {
	w.t.Helper()
	facts, complaints := capacity.Report(w.State, agent, nodes)
	if len(complaints) > 0 {
		w.t.Fatalf("reporting nodes: %q", complaints)
	}
	w.Apply("probe", facts...)
}

// Offer reports an offer, with its devices described as the probe would.
func (w *World) Offer(offer events.Offer) {
	w.t.Helper()
	offer.Machine = capacity.Describe(offer.Machine)
	w.Apply("probe", events.Event{
		Team:    events.FleetTeam,
		Subject: offer.Name,
		Data:    &events.OfferReported{Offer: offer},
	})
}

// SetHealth makes a node unreachable or lost.
func (w *World) SetHealth(node string, health events.Health) {
	w.t.Helper()
	silent := &events.NodeSilent{Name: node, Health: health, Revision: w.State.Node(node).Revision}
	w.Apply("probe", events.Event{Team: events.FleetTeam, Subject: node, Data: silent})
}

// Spec reads a job spec into the form in which intake accepts it. One that says nothing
// to run gets the command true, so that a test can state only what it needs.
func (w *World) Spec(specYAML string) *events.JobSpec {
	w.t.Helper()
	job, _, err := jobspec.ReadJob("job.yaml", []byte(specYAML), nil)
	if err != nil && job.Command.IsZero() {
		command := []document.Override{{Path: []string{"command"}, Values: []string{"true"}}}
		job, _, err = jobspec.ReadJob("job.yaml", []byte(specYAML), command)
	}
	if err != nil {
		w.t.Fatalf("reading the spec:\n%v", err)
	}
	return new(jobspec.ApplyDefaults(jobspec.Normalize(job), w.State.Policy))
}

// Submit accepts a job without asking whether it fits. The IDs are job-0001, job-0002 and so on.
func (w *World) Submit(specYAML string) *state.Job {
	w.t.Helper()
	w.jobs++
	accepted := &events.JobAccepted{
		ID:      fmt.Sprintf("job-%04d", w.jobs),
		User:    w.User,
		Spec:    *w.Spec(specYAML),
		Unkeyed: true,
	}
	accepted.Name = accepted.Spec.Name
	w.Apply("intake", events.Event{Team: w.Team, Subject: accepted.ID, Data: accepted})
	return w.State.Job(accepted.ID)
}

// Cancel accepts a request to cancel a job.
func (w *World) Cancel(job *state.Job) {
	w.t.Helper()
	w.Apply("intake", job.Fact(&events.JobCancelling{ID: job.ID, Name: job.Name, By: w.User}))
}

// Start records that every task of a job's newest attempt has started.
func (w *World) Start(job *state.Job) {
	w.t.Helper()
	w.Apply("launcher", job.Fact(&events.JobStarted{Name: job.Name, Attempt: len(job.Attempts)}))
}

// Succeed ends a job's newest attempt with exit code 0, and finishes the job.
func (w *World) Succeed(job *state.Job) {
	w.t.Helper()
	outcome := events.Outcome{
		State:    events.Succeeded,
		ExitCode: new(0),
		Reason:   events.Reason{Code: events.CodeCompleted},
	}
	w.Apply("launcher",
		job.Fact(&events.AttemptEnded{Name: job.Name, Attempt: len(job.Attempts), Outcome: outcome}),
		job.Fact(&events.JobFinished{Name: job.Name, Outcome: outcome}))
}

// Requeue fails a job's newest attempt, and puts the job back in the queue with a back-off.
func (w *World) Requeue(job *state.Job, reason events.Reason, backoff time.Duration) {
	w.t.Helper()
	w.Apply("launcher", job.Fact(&events.AttemptEnded{
		Name: job.Name, Attempt: len(job.Attempts), Outcome: events.Outcome{State: events.Failed, Reason: reason},
		Requeued: true, NotBefore: w.Now.Add(backoff),
	}))
}
