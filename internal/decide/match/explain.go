package match

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// Plan says where a normalized spec would go if it were submitted now, or why it would not.
func Plan(st *state.State, spec *events.JobSpec, now time.Time) events.Plan {
	return explain(st, newGang(spec), now)
}

// Why is Plan for a job that is in the queue.
func Why(st *state.State, job *state.Job, now time.Time) events.Plan {
	plan := explain(st, gangOf(job), now)
	if job.NotBefore.After(now) {
		plan.Reasons = slices.Insert(plan.Reasons, 0, backoffReason(job))
		if plan.Verdict == events.Now {
			plan.Verdict, plan.Start, plan.Tasks = events.Later, new(job.NotBefore), []events.Task{}
		}
	}
	return plan
}

func explain(st *state.State, g *gang, now time.Time) events.Plan {
	plan := events.Plan{Verdict: events.Now, Tasks: []events.Task{}, Reasons: []events.Reason{}, Remedies: []string{}}
	if found := newFleet(st, false).place(g); found != nil {
		plan.Start, plan.Tasks, plan.Price = &now, found.tasks, found.price
		return plan
	}
	possible := CouldEverFit(st, g.spec)
	plan.Verdict = events.Never
	if possible {
		plan.Verdict = events.Later
	}
	plan.Reasons = append(plan.Reasons, g.summary(possible))
	eachPoolFits := true
	for _, d := range g.pools {
		reasons, slots := g.countSites(st, d, possible)
		plan.Reasons = append(plan.Reasons, reasons...)
		eachPoolFits = eachPoolFits && slots >= d.Size()
	}
	if len(st.Sites()) == 0 {
		plan.Reasons = append(plan.Reasons, events.Reason{Code: events.CodeNoNodes, Message: "no node has joined; start one with berth agent"})
	} else if eachPoolFits {
		plan.Reasons = append(plan.Reasons, g.wholeGangReason(st, possible))
	}
	plan.Remedies = remedies(st, g.spec)
	return plan
}

func (g *gang) summary(possible bool) events.Reason {
	if possible {
		return events.Reason{Code: events.CodeBusy, Message: "needs " + g.describe() + ", which the fleet has but not free"}
	}
	return events.Reason{Code: events.CodeNeverFits, Message: "needs " + g.describe() + ", which the fleet does not have"}
}

// tally is the sites that refuse a pool for one reason.
type tally struct {
	sites   []*state.Site
	nearest *state.Site
	refusal refusal
}

// countSites counts the sites by what keeps one task of the pool off them, nearest misses
// first. What is merely busy matters only to a job that could ever run. It also returns
// how many of the pool's tasks there is room for.
func (g *gang) countSites(st *state.State, d *demand, possible bool) (reasons []events.Reason, slots int) {
	ideal, actual := newFleet(st, true), newFleet(st, false)
	tallies := map[events.Code]*tally{}
	for _, site := range st.Sites() {
		r := ideal.room(site)
		_, refused := d.fit(r, "")
		if g.preference(site) < 0 {
			refused = refusal{code: events.CodeBackend}
		} else if refused.fits() && possible {
			r = actual.room(site)
			_, refused = d.fit(r, "")
		}
		if refused.fits() {
			refused.code = events.CodeFree
			slots += r.slots()
		}
		t := cmp.Or(tallies[refused.code], &tally{})
		tallies[refused.code] = t
		if t.sites = append(t.sites, site); t.nearest == nil || refused.nearer(t.refusal) ||
			(refused.code == events.CodeCUDA && site.CUDA.Compare(t.nearest.CUDA) > 0) {
			t.nearest, t.refusal = site, refused
		}
	}
	if free := tallies[events.CodeFree]; free != nil && slots < d.Size() {
		free.refusal.need, free.refusal.have = int64(d.Size()), int64(slots)
		if !possible {
			free.refusal.code = events.CodeNodeCount
		}
	}
	for _, code := range slices.Backward(checkOrder) {
		if t := tallies[code]; t != nil {
			reason := d.reason(t, possible)
			if len(g.pools) > 1 {
				reason.Message = fmt.Sprintf("pool %s: %s", d.Name, reason.Message)
			}
			reasons = append(reasons, reason)
		}
	}
	return reasons, slots
}

// wholeGangReason explains a gang whose pools each find enough nodes alone.
func (g *gang) wholeGangReason(st *state.State, possible bool) events.Reason {
	if limit := g.spec.MaxPrice; limit != nil {
		unlimited := *g.spec
		unlimited.MaxPrice = nil
		if found := newFleet(st, !possible).place(newGang(&unlimited)); found != nil {
			return events.Reason{Code: events.CodePrice, Message: fmt.Sprintf("it would cost %s an hour, and max_price is %s", found.price, limit)}
		}
	}
	return events.Reason{
		Code:    events.CodeGang,
		Message: "enough nodes suit each task alone, but not the whole gang: its workers each need a node of their own, with one GPU model, on one backend",
	}
}

func sortedKeys(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }
