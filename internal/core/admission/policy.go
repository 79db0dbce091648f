package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// withinTeam fills in what a spec leaves to its team, and holds the rest against the team's limits.
func withinTeam(st *state.State, team *state.Team, job events.JobSpec) (events.JobSpec, document.Problems) {
	job.Priority = cmp.Or(job.Priority, new(min(events.DefaultPriority, team.PriorityCap())))
	if job.Time == 0 {
		job.Time = cmp.Or(team.DefaultTime, st.Policy.Defaults.Time)
		if team.MaxTime > 0 && (job.Time == 0 || job.Time > team.MaxTime) {
			job.Time = team.MaxTime
		}
	}
	problems, longest := beyondTeam(team, job.Priority, &job.Time), st.GraceCap(team)
	if job.Grace == nil && st.Policy.Defaults.Grace > longest {
		job.Grace = &longest
	} else if job.Grace != nil && *job.Grace > longest {
		problems.Add("grace", "team %s may give at most %s; an admin can raise that with: berth team set %[1]s --max-grace %[3]s", team.Name, longest, *job.Grace)
	}
	return job, problems
}

func beyondTeam(team *state.Team, priority *int, limit *events.Duration) (problems document.Problems) {
	if priority != nil && *priority > team.PriorityCap() {
		problems.Add("priority", "team %s may give at most %d; an admin can raise that with: berth team set %[1]s --max-priority %[3]d",
			team.Name, team.PriorityCap(), *priority)
	}
	if limit != nil && team.MaxTime > 0 && (*limit == 0 || *limit > team.MaxTime) {
		problems.Add("time", "team %s may give at most %s; an admin can raise that with berth team set --max-time", team.Name, team.MaxTime)
	}
	return problems
}

func updateOne(st *state.State, r *Request, job *state.Job, data *events.JobUpdate, now time.Time) (any, *events.Refusal) {
	if problems := beyondTeam(st.Team(job.Team), data.Priority, data.Time); len(problems) > 0 {
		return nil, Refuse(r.Caller, events.CodeTeamLimit, problems)
	}
	updated := &events.JobUpdated{
		ID: job.ID, Name: job.Name, By: r.Caller.User, Time: *cmp.Or(data.Time, &job.Spec.Time), Priority: *cmp.Or(data.Priority, new(job.Priority())),
	}
	if own := job.Within; own != nil && data.Time != nil {
		from := state.Latest(own.Start, now)
		if st.IsPlaced(job.ID) && !job.Last().Stage {
			from = job.Last().PlacedAt
		}
		if limit := time.Duration(updated.Time); limit == 0 || from.Add(limit+job.Grace()).After(own.End) {
			updated.Warnings = []string{fmt.Sprintf("the job may outlast its reservation %s, which ends at %s", own.Name, events.FormatTime(own.End))}
		}
	}
	if refusal := checkNewLimit(st, r.Caller, job, time.Duration(updated.Time), now); refusal != nil {
		return nil, refusal
	}
	return updated, nil
}

// checkNewLimit guards a running job against a slip, and others against one that passed them with a short limit.
func checkNewLimit(st *state.State, caller state.Caller, job *state.Job, limit time.Duration, now time.Time) *events.Refusal {
	attempt, old := job.Last(), time.Duration(job.Spec.Time)
	if !st.IsPlaced(job.ID) || limit == old {
		return nil
	}
	if ran := now.Sub(attempt.StartedAt); !attempt.StartedAt.IsZero() && limit > 0 && limit <= ran {
		return caller.Refuse(events.CodeInvalid, "time: the limit counts from the start, and the job has run for %s; give more, or cancel it",
			events.Duration(ran.Truncate(time.Second)))
	}
	if old > 0 && (limit == 0 || limit > old) && st.SiteOf(attempt.Tasks[0]).Terms.FixedTime {
		return caller.Refuse(events.CodeInvalid, "time: %s was given the limit when the job was placed, and cannot raise it", attempt.Backend)
	}
	if refusal := checkReserved(caller, st, job, limit, now); refusal != nil || attempt.State.Final() {
		return refusal
	}
	if old == 0 || (limit > 0 && limit < old) || job.Spec.Preemptible {
		return nil
	}
	for _, holder := range st.Holding() {
		onHeld := slices.ContainsFunc(attempt.Tasks, func(task events.Task) bool { return slices.Contains(holder.Hold.Nodes, task.Node) })
		inTime := limit > 0 && !attempt.PlacedAt.Add(limit).After(holder.Hold.Start)
		if onHeld && attempt.Sequence > holder.HeldSince && !inTime {
			return caller.Refuse(events.CodeInUse, "time: the job started on a node that is held for a job of team %s, and a longer limit would delay that job", holder.Team)
		}
	}
	return nil
}

// administer decides the requests that only an admin may make.
func administer(st *state.State, r *Request) (Verdict, *events.Refusal) {
	if !r.Caller.Admin {
		return Verdict{}, r.Caller.Refuse(events.CodeForbidden, "only an admin can change teams and nodes")
	}
	switch data := r.Data.(type) {
	case *events.TeamSet:
		team, err := config.ChangeTeam(st.Team(data.Name).Team, *data)
		if err != nil {
			return Verdict{}, Refuse(r.Caller, events.CodeInvalid, err)
		}
		return r.fleetVerdict(data.Name, &events.TeamChanged{Team: team, By: r.Caller.User}), nil
	case *events.TeamRemove:
		if !st.Team(data.Name).IsSet {
			return Verdict{}, r.Caller.Refuse(events.CodeNotFound, "no team %.80q has been set; berth team list shows them", data.Name)
		}
		return r.fleetVerdict(data.Name, &events.TeamRemoved{Name: data.Name, By: r.Caller.User}), nil
	case *events.NodeDrain:
		if refusal := checkReason(r.Caller, data.Reason); refusal != nil {
			return Verdict{}, refusal
		}
		if site := st.Node(data.Name); site != nil && site.Retired {
			return Verdict{}, r.Caller.Refuse(events.CodeNotFound, "%s has been removed; berth node resume brings it back", data.Name)
		}
		return r.nodeVerdict(st, data.Name, &events.NodeDrained{Name: data.Name, Reason: data.Reason, By: r.Caller.User})
	case *events.GPUQuarantine:
		return quarantine(st, r, data)
	case *events.GPUClear:
		return clearGPU(st, r, data)
	case *events.NodeResume:
		return r.nodeVerdict(st, data.Name, &events.NodeResumed{Name: data.Name, By: r.Caller.User})
	case *events.NodeRemove:
		if site := st.Node(data.Name); site != nil && site.Use.Tasks > 0 && !site.Removed && !data.Force {
			return Verdict{}, r.Caller.Refuse(events.CodeInUse,
				"tasks run on %s; drain it and let them end, or remove it with --force, which queues their jobs again", data.Name)
		}
		return r.nodeVerdict(st, data.Name, &events.NodeRemoved{Name: data.Name, By: r.Caller.User})
	}
	return Verdict{}, r.Caller.Refuse(events.CodeUnknownType, "%s is not a request", r.Type)
}

func checkReason(caller state.Caller, reason string) *events.Refusal {
	if len(reason) > 500 || strings.ContainsFunc(reason, unicode.IsControl) {
		return caller.Refuse(events.CodeInvalid, "reason: give one line of at most 500 bytes")
	}
	return nil
}

func (r *Request) nodeVerdict(st *state.State, name string, data any) (Verdict, *events.Refusal) {
	if site := st.Node(name); site == nil || (site.Removed && !site.Retired) {
		return Verdict{}, r.Caller.Refuse(events.CodeNotFound, "there is no node %.80q; berth nodes lists them", name)
	}
	return r.fleetVerdict(name, data), nil
}

// fleetVerdict is a fact that everyone may see, since it bears on everyone's place in line.
func (r *Request) fleetVerdict(subject string, data any) Verdict {
	return r.verdictFor(events.FleetTeam, subject, data)
}
