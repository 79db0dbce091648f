package admission

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/berth/berth/internal/core/notices"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/core/scheduler/placement"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Admitted is a spec that the caller may submit, in the form in which it is stored.
type Admitted struct {
	Spec     events.JobSpec
	Warnings []string

	reservation, reservedOn string
	specBytes               int64
	resolved                []events.Resolved
}

// Check holds a valid spec against the limits, and the backends, secrets, jobs and reservation that it names.
func Check(st *state.State, caller state.Caller, job events.JobSpec, now time.Time) (Admitted, *events.Refusal) {
	if problems := unknownBackends(st, job.Backends); len(problems) > 0 {
		return Admitted{}, Refuse(caller, events.CodeUnsupported, problems)
	}
	if problems := checkContainers(st, job); len(problems) > 0 {
		return Admitted{}, Refuse(caller, events.CodeInvalidSpec, problems)
	}
	var missing document.Problems
	for i, name := range job.Secrets {
		if _, found := st.FindSecret(caller.Team, caller.User, name); !found {
			missing.Add(fmt.Sprintf("secrets[%d]", i), "there is no secret %s; store it with: berth secret set %[1]s",
				name)
		}
	}
	if len(missing) > 0 {
		return Admitted{}, Refuse(caller, events.CodeUnknownSecret, missing)
	}
	if problems := notices.Check(st, caller, job.Notify); len(problems) > 0 {
		return Admitted{}, Refuse(caller, events.CodeInvalidSpec, problems)
	}
	job, beyond := withinTeam(st, st.Team(caller.Team), job)
	if len(beyond) > 0 {
		return Admitted{}, Refuse(caller, events.CodeTeamLimit, beyond)
	}
	var admitted Admitted
	if refusal := admitted.resolveDependencies(st, caller, &job); refusal != nil {
		return Admitted{}, refusal
	}
	problems, cautions := checkNodeNames(st, job)
	if job.NotBefore != "" {
		at, err := job.NotBefore.Resolve(now, nil)
		if err != nil {
			problems.Add("not_before", "%v", err)
		}
		job.NotBefore = events.At(at)
	}
	if len(problems) > 0 {
		return Admitted{}, Refuse(caller, events.CodeInvalidSpec, problems)
	}
	hadPools := len(job.Pools) > 0
	job = jobspec.ApplyDefaults(jobspec.Normalize(job), st.Policy)
	size := encodedSize(&job)
	if size > maxSpecBytes {
		return Admitted{}, caller.Refuse(events.CodeTooLarge,
			"with its command copied to each pool, the spec is too large to store; keep long scripts in files")
	}
	tasks := job.Reducers.Count
	for _, pool := range job.Pools {
		tasks += pool.Size()
	}
	if limit := st.Policy.Limits.GangSize; tasks > limit {
		return Admitted{}, caller.Refuse(events.CodeTooLarge,
			"nodes: the gang has %d tasks, and limits.gang_size in the settings allows %d", tasks, limit)
	}
	admitted.Spec, admitted.Warnings = job, append(warnings(job), cautions...)
	admitted.specBytes += int64(size)
	if job.Reservation != "" {
		admitted.reservedOn = scheduler.Imagined(st, caller, job).ReservedOn
	}
	if admitted.reservedOn != "" {
		admitted.Warnings = append(admitted.Warnings, cloudReservationWarnings(st, job, now)...)
	} else if job.Reservation != "" {
		own, cautions, fault := checkReservation(st, caller, job, now)
		if fault != "" {
			missing.Add("reservation", "%s", fault)
			return Admitted{}, Refuse(caller, events.CodeBadReservation, missing)
		}
		admitted.reservation = own.ID
		admitted.Warnings = append(admitted.Warnings, cautions...)
	}
	admitted.Warnings = append(admitted.Warnings, stageWarnings(st, caller, job, now)...)
	admitted.Warnings = append(admitted.Warnings, explain.EarlyCutoffWarnings(st, &job)...)
	admitted.Warnings = append(admitted.Warnings, reducerWarnings(st, job, nil)...)
	refusal := admitted.checkBackends(st, caller, hadPools)
	return admitted, refusal
}

func encodedSize(job *events.JobSpec) int {
	encoded, _ := json.Marshal(job) // a spec that was read always encodes
	return len(encoded)
}

// Plan answers what would become of a valid spec if the caller submitted it now.
func Plan(st *state.State, caller state.Caller, job events.JobSpec, now time.Time) (events.Plan, *events.Refusal) {
	admitted, refusal := Check(st, caller, job, now)
	if refusal != nil {
		return events.Plan{}, refusal
	}
	imagined := scheduler.Imagined(st, caller, admitted.Spec)
	plan := explain.Why(st, imagined, now)
	plan.Warnings = append(admitted.Warnings, explain.CutoffWarnings(st, imagined, plan.Tasks, imagined.Within, now)...)
	plan.Backends = planBackends(st, caller, admitted, plan, now)
	sizing := placement.SizingOf(st, plan.Tasks)
	if sizing.Placed > 0 && sizing.WorkersMbps > 0 && sizing.ReducerMbps > 0 {
		plan.Sizing, plan.Warnings = sizing.String(), append(
			plan.Warnings,
			reducerWarnings(st, admitted.Spec, plan.Tasks)...)
	}
	return plan, nil
}

// neverFits says why nothing in the fleet could run the job, in a refusal or, if it is to wait for capacity, a warning.
func (a *Admitted) neverFits(st *state.State, caller state.Caller, now time.Time) *events.Refusal {
	job := scheduler.Imagined(st, caller, jobspec.Ungated(a.Spec)) // so that the summary comes first
	if a.Spec.WaitForCapacity {
		a.Warnings = append(a.Warnings, "the job waits for capacity: it "+explain.WhyNever(st, job).Message)
		return nil
	}
	plan := explain.Why(st, job, now)
	if len(plan.Reasons) == 0 { // the round itself has found it a place
		return nil
	}
	// The summary and the nearest miss, for clients that show one line.
	refusal := caller.Refuse(events.CodeNeverFits, "the job never fits: it %s", plan.Reasons[0].Message)
	if miss := nearestMiss(plan.Reasons[1:]); miss != nil {
		refusal.Reason.Message += " (" + miss.Message + ")"
	}
	refusal.Reasons = plan.Reasons
	refusal.Remedies = plan.Remedies
	return refusal
}

// nearestMiss is the first reason that is not about a pool which has room.
func nearestMiss(reasons []events.Reason) *events.Reason {
	for _, reason := range reasons {
		if !slices.ContainsFunc(reasons, func(other events.Reason) bool {
			return other.Pool == reason.Pool && other.Code == events.CodeFree && other.Need == 0
		}) {
			return &reason
		}
	}
	return nil
}

func warnings(job events.JobSpec) []string {
	found := []string{}
	env := map[string]string{}
	maps.Copy(env, job.Env)
	for _, pool := range job.Pools {
		maps.Copy(env, pool.Env)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		for _, ending := range []string{"_TOKEN", "_PASSWORD", "_SECRET", "_API_KEY", "_ACCESS_KEY"} {
			if strings.HasSuffix(name, ending) {
				found = append(found, fmt.Sprintf("env.%s is stored in the clear, where your team can read it; "+
					"secrets keeps a value out of the log", name))
			}
		}
	}
	return found
}

// nameOf falls back on the program that a normalized spec runs.
func nameOf(job events.JobSpec) string {
	pool := job.Pools[0]
	words := strings.Fields(cmp.Or(pool.Command.String(), pool.Image))
	if job.Name != "" || len(words) == 0 {
		return job.Name
	}
	program := path.Base(words[0])
	if len(program) > 40 || strings.ContainsFunc(program, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	}) {
		return "job"
	}
	return program
}
