package admission

import (
	"cmp"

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
	problems := beyondTeam(team, job.Priority, &job.Time)
	longest := st.GraceCap(team)
	if job.Grace == nil && st.Policy.Defaults.Grace > longest {
		job.Grace = &longest
	} else if job.Grace != nil && *job.Grace > longest {
		problems.Add("grace",
			"team %s may give at most %s; an admin can raise that with: berth team set %[1]s --max-grace %[3]s",
			team.Name, longest, *job.Grace)
	}
	return job, problems
}

func beyondTeam(team *state.Team, priority *int, limit *events.Duration) (problems document.Problems) {
	if priority != nil && *priority > team.PriorityCap() {
		problems.Add("priority",
			"team %s may give at most %d; an admin can raise that with: berth team set %[1]s --max-priority %[3]d",
			team.Name, team.PriorityCap(), *priority)
	}
	if limit != nil && team.MaxTime > 0 && (*limit == 0 || *limit > team.MaxTime) {
		problems.Add("time", "team %s may give at most %s; an admin can raise that with berth team set --max-time",
			team.Name, team.MaxTime)
	}
	return problems
}

func (d *decision) setTeam(data *events.TeamSet) (Verdict, *events.Refusal) {
	team, err := config.ChangeTeam(d.st.Team(data.Name).Team, *data)
	if err != nil {
		return Verdict{}, Refuse(d.Caller, events.CodeInvalid, err)
	}
	return d.fleetVerdict(data.Name, &events.TeamChanged{Team: team, By: d.Caller.User}), nil
}

func (d *decision) removeTeam(data *events.TeamRemove) (Verdict, *events.Refusal) {
	if !d.st.Team(data.Name).IsSet {
		return d.refuse(events.CodeNotFound, "no team %.80q has been set; berth team list shows them", data.Name)
	}
	return d.fleetVerdict(data.Name, &events.TeamRemoved{Name: data.Name, By: d.Caller.User}), nil
}
