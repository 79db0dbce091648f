package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// ledger is a scratch copy of the teams' accounts, held against their ceilings and quotas.
// A ceiling bounds all of a team's work. A quota keeps other teams' firm work off so many
// GPUs, so that only work which can be evicted borrows them. An ideal ledger has no use in it.
type ledger struct {
	st      *state.State
	ideal   bool
	limited []*state.Team // those with a quota or a ceiling

	inUse, firm map[account]int64 // added in this round
	queued      map[account]bool  // a job waits for room there
	// certain leaves out the jobs that only wait, since those do not use up their team's guarantee.
	certain *ledger

	// Found on first use.
	unprotected map[*state.Job]bool
	elsewhere   map[string]int64
}

// account is a model, or AnyModel, of one team. Without a team it is that of all teams.
type account struct{ team, model string }

func newLedger(st *state.State, ideal bool) *ledger {
	l := &ledger{st: st, ideal: ideal, limited: st.LimitedTeams()}
	if l.matters() {
		l.certain = &ledger{st: st, ideal: ideal, limited: l.limited, inUse: map[account]int64{}, firm: map[account]int64{}}
		l.inUse, l.firm, l.queued = map[account]int64{}, map[account]int64{}, map[account]bool{}
	}
	return l
}

func (l *ledger) matters() bool { return len(l.limited) > 0 }

func (l *ledger) hasQuota(team string) bool { return l.matters() && len(l.st.Team(team).Quota) > 0 }

func (l *ledger) used(team *state.Team, model string, firmOnly bool) int64 {
	switch key := (account{team.Name, model}); {
	case l.ideal:
		return 0
	case firmOnly:
		return team.NonPreemptible[model] + l.firm[key]
	default:
		return team.InUse[model] + l.inUse[key]
	}
}

func milliOf(gpus int) int64 { return int64(gpus) * events.WholeGPU }

// check says what keeps a job from so many more thousandths of a model, or of AnyModel.
func (l *ledger) check(job *state.Job, model string, milli int64) events.Code {
	team := l.st.Team(job.Team)
	if ceiling, isSet := team.Ceiling[model]; isSet && l.used(team, model, false)+milli > milliOf(ceiling) {
		return events.CodeCeiling
	}
	if !job.Spec.Preemptible && (l.trespasses(team, model, milli) || l.certain.trespasses(team, model, milli)) {
		return events.CodeQuota
	}
	return ""
}

// trespasses reports whether so much more firm work would take what other teams are guaranteed.
func (l *ledger) trespasses(team *state.Team, model string, milli int64) bool {
	if l.used(team, model, true)+milli <= milliOf(team.Quota[model]) {
		return false
	}
	kept := l.keptFromTeam(team.Name, model)
	return kept > 0 && l.unfirm(model)-milli < kept
}

// keptFromTeam is what the other teams are guaranteed of a model and do not firmly hold.
func (l *ledger) keptFromTeam(name, model string) (kept int64) {
	for _, other := range l.limited {
		if other.Name == name {
			continue
		}
		idle := func(model string) int64 { return max(0, milliOf(other.Quota[model])-l.used(other, model, true)) }
		var ofModels int64
		if model == events.AnyModel && other.Quota[model] > 0 {
			for quotaModel := range other.Quota {
				if quotaModel != model {
					ofModels += idle(quotaModel)
				}
			}
		}
		kept += max(idle(model), ofModels)
	}
	return kept
}

// unfirm is how much of a model is free or could be freed by evicting.
func (l *ledger) unfirm(model string) (milli int64) {
	for _, sort := range l.st.DeviceTypes() {
		if sort.GPU.Model != model && model != events.AnyModel {
			continue
		}
		if l.ideal {
			milli += sort.Installed
		} else {
			milli += sort.Usable
		}
	}
	if l.ideal {
		return milli
	}
	return milli - l.st.NonPreemptible[model] + l.firmElsewhere(model) - l.firm[account{model: model}]
}

// firmElsewhere is the firm work on offers and on nodes out of service, which takes nothing from the usable GPUs.
func (l *ledger) firmElsewhere(model string) int64 {
	if l.elsewhere == nil {
		l.elsewhere = map[string]int64{}
		for _, site := range l.st.Sites() {
			if !site.IsOffer && site.InService() {
				continue
			}
			for _, tenant := range site.Tasks {
				if !tenant.Job.Spec.Preemptible {
					state.AddGPUs(l.elsewhere, []events.Task{*tenant.Task}, +1)
				}
			}
		}
	}
	return l.elsewhere[model]
}

// allows checks a placement. A nil ledger allows all.
func (l *ledger) allows(job *state.Job, tasks []events.Task) bool {
	if l == nil {
		return true
	}
	counts := map[string]int64{}
	state.AddGPUs(counts, tasks, +1)
	for model, milli := range counts {
		if l.check(job, model, milli) != "" {
			return false
		}
	}
	return true
}

// willAllow checks a hold as of its start. What a team frees within its quota is guaranteed to it again.
func (l *ledger) willAllow(h *hold) bool {
	if !l.matters() || h.within != nil {
		return true
	}
	then := newLedger(l.st, false)
	then.inUse, then.firm = maps.Clone(l.certain.inUse), maps.Clone(l.certain.firm)
	gone := map[*state.Job]bool{}
	for _, w := range h.waits {
		for _, t := range w.tenants {
			if !gone[t.Job] && !t.fixed {
				gone[t.Job] = true
				then.add(t.Job, t.Job.Last().Tasks, -1)
			}
		}
	}
	return then.allows(h.job, h.tasks)
}

// needs returns the least that the gang takes of each model that it may use, if it gets that model.
func (l *ledger) needs(g *gang) map[string]int64 {
	asOf := uint64(len(l.st.DeviceTypes()))
	if g.names != nil {
		asOf = l.st.FleetVersion
	}
	if g.known.needsAsOf == asOf {
		return g.known.needs
	}
	needs := map[string]int64{}
	for at, sort := range l.st.DeviceTypes() {
		var workers, largest int64
		for _, d := range g.pools {
			if w, can := d.wantOf(sort.GPU); can {
				milli := int64(d.Size() * w.devices * w.milli)
				largest = max(largest, milli)
				if d.Role == events.Worker && len(d.choices) == 1 && d.choices[0].Model != "" {
					workers += milli
				}
			}
		}
		if need := max(workers, largest); need > 0 && g.names.allowsSort(l.st, at) {
			needs[sort.GPU.Model] = min(need, cmp.Or(needs[sort.GPU.Model], need))
		}
	}
	g.known.needs, g.known.needsAsOf = needs, asOf
	return needs
}

// limit returns the gang with the models barred that it may not have. A reservation was held
// against the limits when it was granted, so its jobs are not.
func (l *ledger) limit(g *gang) *gang {
	if !l.matters() || g.confined() {
		return g
	}
	limited := *g
	limited.ledger, limited.barred = l, nil
	for model, milli := range l.needs(g) {
		if code := cmp.Or(l.check(g.job, model, milli), l.check(g.job, events.AnyModel, milli)); code != "" {
			limited.bar(model, code)
		}
	}
	return &limited
}

func (g *gang) bar(model string, code events.Code) {
	if g.barred == nil {
		g.barred = map[string]events.Code{}
	}
	g.barred[model] = code
}

// book adds tasks that are certain to start, or that only wait.
func (l *ledger) book(job *state.Job, tasks []events.Task, certain bool) {
	if !l.matters() {
		return
	}
	l.add(job, tasks, +1)
	if certain {
		l.certain.add(job, tasks, +1)
	}
}

func (l *ledger) add(job *state.Job, tasks []events.Task, sign int) {
	counts := map[string]int64{}
	state.AddGPUs(counts, tasks, sign)
	for model, milli := range counts {
		l.inUse[account{job.Team, model}] += milli
		if !job.Spec.Preemptible {
			l.firm[account{job.Team, model}] += milli
			l.firm[account{model: model}] += milli
		}
	}
}

// bookReserved counts the GPUs of the reservations that have begun as their teams' firm work, idle or not.
func (l *ledger) bookReserved(now time.Time) {
	for _, r := range l.st.Calendar() {
		if !l.matters() || r.Start.After(now) {
			return
		}
		idle := map[string]int64{}
		for _, site := range r.Nodes {
			if !site.InService() {
				continue
			}
			for model, gpus := range state.CountGPUs([]*state.Site{site}) {
				idle[model] += milliOf(gpus)
			}
			for _, tenant := range site.Tasks {
				if !tenant.Job.Spec.Preemptible {
					state.AddGPUs(idle, []events.Task{*tenant.Task}, -1)
				}
			}
		}
		for model, milli := range idle {
			for _, books := range []*ledger{l, l.certain} {
				books.firm[account{r.Team, model}] += milli
				books.firm[account{model: model}] += milli
			}
		}
	}
}

// waitForRoom gives the reason if a ceiling or a quota is what stops a gang that could
// run. The first job to wait so is booked as if it ran, or smaller ones would pass it for ever.
func (l *ledger) waitForRoom(g *gang, present *fleet) events.Reason {
	if g.barred == nil {
		return events.Reason{}
	}
	ideal := present.afresh(true)
	if ideal.place(g) != nil {
		return events.Reason{} // it has other models, which are merely busy
	}
	tasks := ideal.place(newLedger(l.st, true).limit(g)).tasks
	at := slices.IndexFunc(tasks, func(task events.Task) bool { return g.barred[modelOf(task)] != "" })
	if at < 0 {
		return events.Reason{}
	}
	model := modelOf(tasks[at])
	if key := (account{g.job.Team, model}); !l.queued[key] {
		l.queued[key] = true
		l.book(g.job, tasks, false)
	}
	return events.Reason{Code: g.barred[model], Message: "needs " + g.describe() + ", but " + l.describe(g.job, model, g.barred[model])}
}

func (l *ledger) describe(job *state.Job, model string, code events.Code) string {
	if code == events.CodeQuota {
		return fmt.Sprintf("that would take %s GPUs that are guaranteed to other teams, which only preemptible jobs may borrow", model)
	}
	team := l.st.Team(job.Team)
	var ceilings []string
	if ceiling, isSet := team.Ceiling[model]; isSet {
		ceilings = append(ceilings, fmt.Sprintf("%d %s", ceiling, model))
	}
	if ceiling, isSet := team.Ceiling[events.AnyModel]; isSet {
		ceilings = append(ceilings, count(ceiling, "GPU")+" in all")
	}
	return fmt.Sprintf("that would pass team %s's ceiling of %s", team.Name, inWords(ceilings))
}

// entitled returns the models on which the gang would be within its team's quota.
func (l *ledger) entitled(g *gang) (models []string) {
	if !l.hasQuota(g.job.Team) {
		return nil
	}
	team := l.st.Team(g.job.Team)
	within := func(model string, milli int64) bool {
		return l.used(team, model, !g.job.Spec.Preemptible)+milli <= milliOf(team.Quota[model])
	}
	for model, milli := range l.needs(g) {
		if within(model, milli) || within(events.AnyModel, milli) {
			models = append(models, model)
		}
	}
	return models
}

// protects reports whether a running job is within its team's quota, where other teams
// cannot evict it. What a team has beyond its quota is taken to be its cheapest jobs.
func (l *ledger) protects(job *state.Job) bool {
	if !l.hasQuota(job.Team) {
		return false
	}
	if l.unprotected == nil {
		l.findUnprotected()
	}
	return !l.unprotected[job]
}

func (l *ledger) findUnprotected() {
	l.unprotected = map[*state.Job]bool{}
	jobs := slices.DeleteFunc(l.st.Placed(), func(job *state.Job) bool { return !job.Spec.Preemptible || !l.hasQuota(job.Team) })
	rank := func(job *state.Job) int {
		if job.State == events.Stopping {
			return -1
		}
		return job.Priority()
	}
	slices.SortStableFunc(jobs, func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Last().Sequence, a.Last().Sequence))
	})
	lent := map[account]int64{}
	for _, job := range jobs {
		team, counts := l.st.Team(job.Team), map[string]int64{}
		state.AddGPUs(counts, job.Last().Tasks, +1)
		within := false
		for model := range counts {
			within = within || team.InUse[model]-lent[account{team.Name, model}] <= milliOf(team.Quota[model])
		}
		l.unprotected[job] = !within
		if !within && !job.Last().State.Final() {
			for model, milli := range counts {
				lent[account{team.Name, model}] += milli
			}
		}
	}
}
