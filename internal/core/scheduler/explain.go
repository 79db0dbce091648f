package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Why says where a queued or an Imagined job goes now, or else why not, and when it is
// expected to. It plays the real round up to the job's turn.
func Why(st *state.State, job *state.Job, now time.Time) events.Plan {
	explain := why
	if job.NeedsStage() {
		explain = whyWithStage
	}
	plan := explain(st, job, now)
	if own := job.Within; own != nil && !job.Spec.Spill && plan.Verdict == events.Later && plan.Start != nil && !plan.Start.Before(own.End) {
		plan.Start, plan.Expected = nil, nil
		plan.Reasons = append(plan.Reasons, events.Reason{
			Code:    events.CodeReservationEnded,
			Message: fmt.Sprintf("its reservation %s ends at %s, which may be before its turn; extend that, or use spill", own.Name, events.FormatTime(own.End)),
		})
	}
	return plan
}

func why(st *state.State, job *state.Job, now time.Time) events.Plan {
	m := &Scheduler{imagining: job.Class() == nil}
	r := m.newRound(st, now)
	r.clearReserved()
	r.play(r.lineWith(job), job)
	g, gated := r.asks(job), r.gate(job)
	plan := events.Plan{Verdict: events.Later, Tasks: []events.Task{}, Reasons: []events.Reason{}, Remedies: []string{}}
	found := r.placeNow(g)
	if found != nil && gated.Code == "" {
		plan.Verdict, plan.Start, plan.Tasks, plan.Price = events.Now, &now, found.tasks, found.price
		return plan
	}
	if gated.Code != "" && (gated.Code != events.CodeNotOpen || r.present.couldEverFit(g)) {
		plan.Reasons = append(plan.Reasons, describeGate(st, job, gated))
	}
	if gated.Code == events.CodeNotOpen && r.present.couldEverFit(g) {
		plan.Remedies = r.remedies(job)
		f := m.forecast(st, job, now)
		plan.Position, plan.Expected = f.position, f.nodes
		if !f.start.IsZero() {
			plan.Start = &f.start
		}
		return plan
	}
	if found != nil {
		if gated.Code == events.CodeBackoff || gated.Code == events.CodeNotBefore {
			plan.Start = new(job.NotBefore)
		}
		return plan
	}
	if gated.Code == "" {
		plan.Remedies = r.remedies(job)
	}
	e := explanation{round: r, gang: g, possible: r.present.couldEverFit(g)}
	if !e.possible {
		plan.Verdict, e.gang = events.Never, newLedger(st, true).limit(g)
	}
	var f forecast
	if e.possible && gated.Code == "" {
		f = m.forecast(st, job, now)
	}
	// A round makes no hold while there is nothing to keep, so its absence does not make this job the first.
	mayHold := f.position == 1 || (f.position > 1 && !r.keepsNothing(g) && (seatOf(job).at == 0 || job.Hold != nil))
	plan.Reasons = append(plan.Reasons, e.reasons(mayHold)...)
	if e.own != nil {
		f.start, f.nodes, f.price = e.own.start, e.own.nodes, e.own.price
	}
	plan.Price = f.price
	if plan.Reasons[0].Code == events.CodeResting {
		f.start, _ = r.restsUntil(g)
	}
	// The end of a ceiling's or a quota's wait is not known.
	plan.Position = f.position
	if plan.Reasons[0].Code != events.CodeCeiling && plan.Reasons[0].Code != events.CodeQuota {
		plan.Expected = f.nodes
		if !f.start.IsZero() {
			plan.Start = &f.start
		}
	}
	return plan
}

func describeGate(st *state.State, job *state.Job, gated events.Reason) events.Reason {
	if gated.Code != events.CodeDependency {
		return gated
	}
	const most = 5
	endings := map[jobspec.DependencyKind]string{jobspec.After: "to succeed", jobspec.AfterEach: "to succeed", jobspec.AfterAny: "to end", jobspec.AfterFailure: "to fail"}
	var clauses, names []string
	awaited := st.Awaited(job, most)
	for i, one := range awaited {
		names = append(names, fmt.Sprintf("%.80s (%s, %s)", one.Target.Reference(), one.Name, one.State))
		if i+1 < len(awaited) && endings[awaited[i+1].Kind] == endings[one.Kind] {
			continue
		}
		if one.Kind == jobspec.AfterFailure && len(names) > 1 {
			names[0] = "one of " + names[0]
		}
		clauses, names = append(clauses, inWords(names)+" "+endings[one.Kind]), nil
	}
	if job.Awaits > most {
		clauses = append(clauses, fmt.Sprintf("%d more", job.Awaits-most))
	}
	if len(clauses) > 0 {
		gated.Message = "waits for " + strings.Join(clauses, ", and for ")
	}
	return gated
}

// WhyNever is the summary for a job that CouldEverFit has found no place for. It plays no round and
// learns nothing from past jobs, since neither can change that.
func WhyNever(st *state.State, job *state.Job, now time.Time) events.Reason {
	r := (&Scheduler{untaught: true}).newRound(st, now)
	return r.neverFits(r.gangOf(job))
}

// explanation is why a gang does not fit at its turn.
type explanation struct {
	*round
	gang     *gang
	possible bool
	own      *hold
	ideal    *fleet
	refusals map[*demand]map[*state.Site]refusal
}

// reasons is a summary, and then the sites counted by reason.
func (e *explanation) reasons(mayHold bool) []events.Reason {
	g := e.gang
	// Counted first, since the gang's own hold would make its nodes look taken.
	tallies, slots := make([][]*tally, len(g.pools)), make([]int, len(g.pools))
	for i, d := range g.pools {
		tallies[i], slots[i] = e.countSites(d)
	}
	if e.possible && mayHold {
		e.own = e.hold(g)
	}
	var reasons []events.Reason
	if e.own != nil {
		reasons = append(reasons, e.own.reason(g, e.imagining))
	} else {
		reasons = append(reasons, e.refuse(g))
	}
	eachPoolFits := true
	for i, d := range g.pools {
		for _, t := range tallies[i] {
			for _, reason := range e.word(d, t) {
				if len(g.pools) > 1 {
					reason.Message = fmt.Sprintf("pool %s: %s", d.Name, reason.Message)
				}
				reasons = append(reasons, reason)
			}
		}
		eachPoolFits = eachPoolFits && slots[i] >= d.Size()
	}
	if len(e.st.Sites()) == 0 {
		reasons = append(reasons, events.Reason{Code: events.CodeNoNodes, Message: "no node has joined; start one with berth agent"})
	} else if eachPoolFits {
		reasons = append(reasons, e.wholeGangReason())
	}
	return reasons
}

// word gives a tally one line, or two if the gang holds some of its sites.
func (e *explanation) word(d *demand, t *tally) []events.Reason {
	if e.own == nil {
		return []events.Reason{e.gang.reason(d, t, e.possible)}
	}
	var held, others []*state.Site
	for _, site := range t.sites {
		if slices.Contains(e.own.nodes, site.Name) {
			held = append(held, site)
		} else {
			others = append(others, site)
		}
	}
	var reasons []events.Reason
	for _, part := range e.tally(d, held) {
		if part.refusal.code == events.CodeFree {
			part.refusal = t.refusal
		}
		reason := e.gang.reason(d, part, e.possible)
		reason.Message += e.describeHeld(held)
		if reason.Code == events.CodeFree {
			reason.Message = count(len(held), "node") + ": free, held for this job"
			if e.imagining {
				reason.Message = count(len(held), "node") + ": free, and would be held for this job"
			}
		}
		reasons = append(reasons, reason)
	}
	if len(held) == 0 {
		return append(reasons, e.gang.reason(d, t, e.possible))
	}
	for _, part := range e.tally(d, others) {
		reasons = append(reasons, e.gang.reason(d, part, e.possible))
	}
	return reasons
}

// describeHeld says whom the gang waits for on sites that it holds, and for how long.
func (e *explanation) describeHeld(sites []*state.Site) string {
	teams, until, untimed, evicting := map[string]bool{}, e.now, false, true
	for i, task := range e.own.tasks {
		if w := e.own.waits[i]; slices.Contains(sites, e.st.SiteOf(task)) {
			until, untimed, evicting = state.Latest(until, w.until), untimed || w.untimed > 0, evicting && !w.running
			for _, t := range w.tenants {
				teams[t.Job.Team] = true
			}
		}
	}
	whose, waits := "team "+inWords(sortedKeys(teams)), "waits"
	if len(teams) > 1 {
		whose = "teams " + inWords(sortedKeys(teams))
	}
	if e.imagining {
		waits = "would wait"
	}
	switch {
	case len(teams) == 0:
		return ""
	case evicting:
		return fmt.Sprintf("; this job %s for jobs there to be stopped (%s)", waits, whose)
	case untimed:
		return fmt.Sprintf("; this job %s for jobs there that have no time limit (%s)", waits, whose)
	case until.Sub(e.now) < time.Second:
		return fmt.Sprintf("; this job %s for jobs there that have reached their time limit (%s)", waits, whose)
	}
	return fmt.Sprintf("; this job %s up to %s for jobs there (%s)", waits, events.Duration(until.Sub(e.now).Round(time.Second)), whose)
}

func (g *gang) busy() events.Reason {
	if g.confined() {
		return events.Reason{Code: events.CodeBusy, Message: "needs " + g.describe() + ", which its reservation " + g.within.Name + " cannot spare now"}
	}
	return events.Reason{Code: events.CodeBusy, Message: "needs " + g.describe() + ", which the fleet has but cannot spare now"}
}

// neverFits does not blame the fleet for what a ceiling or a quota forbids.
func (r *round) neverFits(g *gang) events.Reason {
	why := "the fleet cannot provide"
	if g.confined() {
		why = "the reservation " + g.within.Name + " cannot provide"
	} else if r.ledger.matters() && r.present.afresh(true).place(r.gangOf(g.job)) != nil {
		why = "the teams' ceilings and quotas do not allow"
	}
	return events.Reason{Code: events.CodeNeverFits, Message: "needs " + g.describe() + ", which " + why}
}

// wholeGangReason explains a gang whose pools each find enough nodes alone.
func (e *explanation) wholeGangReason() events.Reason {
	g, f := *e.gang, e.present
	if !e.possible {
		f = f.afresh(true)
	}
	if g.auto {
		one := g
		one.auto = false
		if f.place(&one) != nil && g.spec.MaxPrice == nil {
			return events.Reason{Code: events.CodeGang, Message: SizingOf(e.st, f.place(&one).tasks).String() + ", and so many cannot be had"}
		}
	}
	if limit := g.spec.MaxPrice; limit != nil {
		g.spec = new(*g.spec)
		g.spec.MaxPrice = nil
		if found := f.place(&g); found != nil {
			return events.Reason{Code: events.CodePrice, Message: fmt.Sprintf("it would cost %s an hour, and max_price is %s", found.price, limit)}
		}
	}
	return events.Reason{Code: events.CodeGang, Message: "enough nodes suit each task alone, but not the whole gang, which needs " + inWords(g.rules(e.st))}
}

// rules lists what a gang needs beyond a place for each task, as far as it applies.
func (g *gang) rules(st *state.State) (rules []string) {
	var workers, withGPUs int
	for _, d := range g.pools {
		if d.Role == events.Worker {
			workers += d.Size()
			withGPUs += d.Size() * min(1, len(d.choices))
		}
	}
	if workers > 1 {
		rules = append(rules, "a node for each worker")
	}
	if withGPUs > 1 {
		rules = append(rules, "the same GPU model for all workers")
	}
	if workers < g.size {
		rules = append(rules, "room for its other pools at the same time")
	}
	if groups := newFleet(st, true).groups(g); slices.ContainsFunc(groups, func(other group) bool { return other.backend != groups[0].backend }) {
		rules = append(rules, "all its tasks on one backend")
	}
	if g.spec.Same != "" {
		rules = append(rules, "all its tasks within one "+g.spec.Same)
	}
	if g.ledger != nil {
		rules = append(rules, "room for all its GPUs under the ceilings and quotas")
	}
	return rules
}

func sortedKeys(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }
