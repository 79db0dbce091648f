package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// backendsOf returns one site of each backend, by the backend's name.
func backendsOf(st *state.State) (backends []*state.Site) {
	for _, site := range st.Sites() {
		if !slices.ContainsFunc(backends, func(known *state.Site) bool { return known.Backend == site.Backend }) {
			backends = append(backends, site)
		}
	}
	slices.SortFunc(backends, func(a, b *state.Site) int { return strings.Compare(a.Backend, b.Backend) })
	return backends
}

func positionIn(names []string, backend *state.Site) int {
	return slices.IndexFunc(names,
		func(name string) bool { return name == backend.Backend || name == backend.BackendKind })
}

func unknownBackends(st *state.State, names []string) (problems document.Problems) {
	for i, name := range names {
		if name != events.HostsBackend &&
			!slices.ContainsFunc(st.Sites(),
				func(site *state.Site) bool { return name == site.Backend || name == site.BackendKind }) {
			problems.Add(fmt.Sprintf("backends[%d]", i), "no node or offer has been reported on a backend %s; "+
				"berth nodes lists them, and berth doctor checks the settings", name)
		}
	}
	return problems
}

// ObjectionsTo lists what a kind of backend would refuse in a normalized job or its stage. The
// fields are those of the spec as it was written, which may have had no pools.
func ObjectionsTo(rules jobspec.KindRules, kind string, job events.JobSpec, hadPools bool) document.Problems {
	if point := job.Sweep.At(0); point != nil {
		maps.Copy(point, job.Env)
		job.Env = point
	}
	problems := rules.Objections(kind, new(jobspec.WithReducers(job, 1)))
	for i := range problems {
		field := &problems[i].Field
		rest, ofOwnPool := strings.CutPrefix(*field, "pools[0].")
		if ofOwnPool && !hadPools {
			*field = rest
		} else if rest, ofPool := strings.CutPrefix(*field, "pools[1]"); ofPool && !hadPools {
			*field = "reducers" + rest
		}
	}
	if job.Stage != nil && len(problems) == 0 {
		for _, problem := range rules.Objections(kind, new(jobspec.StageOf(job))) {
			problems.Add(strings.Replace(problem.Field, "pools[0]", "stage", 1), "%s", problem.Message)
		}
	}
	return problems
}

// checkBackends refuses a job that every backend it asks for would refuse,
// and warns of each that would if others remain.
func (a *Admitted) checkBackends(st *state.State, caller state.Caller, hadPools bool) *events.Refusal {
	asked := a.Spec.Backends
	if a.reservedOn != "" && !a.Spec.Spill {
		asked = []string{a.reservedOn}
	}
	if len(asked) == 0 && a.reservedOn == "" {
		return nil
	}
	var refusal *events.Refusal
	remains := len(asked) == 0 || slices.Contains(asked, events.HostsBackend)
	for _, backend := range backendsOf(st) {
		if positionIn(asked, backend) < 0 && backend.Backend != a.reservedOn {
			continue
		}
		var own *events.Refusal
		teams := backend.Terms.Teams
		if len(teams) > 0 && !slices.Contains(teams, caller.Team) {
			own = caller.Refuse(events.CodeForbidden,
				"the backend %s costs money, and its allowed_teams in the settings do not include %s", backend.Backend,
				caller.Team)
		} else if problems := ObjectionsTo(st.Rules, backend.BackendKind, a.Spec, hadPools); len(problems) > 0 {
			own = Refuse(caller, events.CodeInvalidSpec, problems)
		} else {
			remains = true
			continue
		}
		refusal = cmp.Or(refusal, own)
		a.Warnings = append(a.Warnings, "the job cannot run on "+backend.Backend+": "+own.Reason.Message)
	}
	if remains {
		return nil
	}
	return refusal
}

// planBackends says what would become of a job on each backend alone, in the order of its preference.
func planBackends(
	st *state.State, caller state.Caller, admitted Admitted, whole events.Plan, now time.Time,
) (plans []events.BackendPlan) {
	backends, asked := backendsOf(st), admitted.Spec.Backends
	slices.SortStableFunc(backends,
		func(a, b *state.Site) int { return cmp.Compare(uint(positionIn(asked, a)), uint(positionIn(asked, b))) })
	for _, backend := range backends {
		plan := whole
		if len(backends) > 1 || whole.Verdict == events.Never || backend.Paid { // to name it may change the plan
			alone := admitted.Spec
			alone.Backends = []string{backend.Backend}
			plan = explain.Briefly(st, scheduler.Imagined(st, caller, alone), now)
		}
		entry := events.BackendPlan{
			Name:    backend.Backend,
			Kind:    backend.BackendKind,
			Paid:    backend.Paid,
			Verdict: plan.Verdict,
			Start:   plan.Start,
			Price:   plan.Price,
			Allowed: positionIn(asked, backend) >= 0 ||
				(len(asked) == 0 && (!backend.Paid || backend.Backend == admitted.reservedOn)),
		}
		// The nearest miss says more than the summary, which is the same on every backend.
		if len(plan.Reasons) > 0 {
			entry.Reason = cmp.Or(
				nearestMiss(slices.DeleteFunc(slices.Clone(plan.Reasons), func(reason events.Reason) bool {
					return reason.Code == events.CodeBackend || reason.Code == events.CodeNeverFits ||
						reason.Code == events.CodeBusy
				})),
				&plan.Reasons[0],
			)
		}
		plans = append(plans, entry)
	}
	return plans
}

// fastInterconnectMbps is where a machine's bandwidth is mostly that of NICs which only its GPUs use.
const fastInterconnectMbps = 1_000_000

// reducerWarnings says where reduction servers will not help. Without tasks it goes by the spec alone.
func reducerWarnings(st *state.State, job events.JobSpec, tasks []events.Task) (warnings []string) {
	workers, withGPUs := 0, false
	for _, pool := range job.Pools {
		if pool.Role == events.Worker {
			workers = workers + pool.Size()
			withGPUs = withGPUs || len(pool.Resources.GPU) > 0
		}
	}
	sizing := placement.SizingOf(st, tasks)
	switch {
	case !job.Reducers.Auto && job.Reducers.Count == 0:
	case !withGPUs && tasks == nil:
		return []string{"reducers will not help: they serve NCCL, and the workers have no GPUs"}
	case workers == 1 && tasks == nil:
		return []string{"reducers will not help: with one node, no gradients cross the network"}
	case sizing.FastestMbps >= fastInterconnectMbps:
		return []string{
			"reducers will hardly help: these workers have network cards for their GPUs alone, " +
				"which reducers do not reach",
		}
	case sizing.Placed < sizing.Reducers():
		return []string{
			fmt.Sprintf("%d reducers are too few to help fully: %s; reducers: auto sizes the pool", sizing.Placed,
				sizing),
		}
	}
	return nil
}
