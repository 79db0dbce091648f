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
		return events.Reason{Code: events.CodeBusy, Message: "needs " + g.describe() + ", which the fleet has but cannot spare now"}
	}
	return events.Reason{Code: events.CodeNeverFits, Message: "needs " + g.describe() + ", which the fleet cannot provide"}
}

// cause is what refusals must share to be counted on one line.
type cause struct {
	code    events.Code
	lacking string // the label or the feature
}

func (r refusal) cause() cause {
	if r.code == events.CodeLabels || r.code == events.CodeFeature {
		return cause{r.code, r.detail}
	}
	return cause{code: r.code}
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
	byCause := map[cause]*tally{}
	var tallies []*tally
	for _, site := range st.Sites() {
		r := ideal.room(site)
		_, refused := d.fit(r, binding{})
		if g.preference(site) < 0 {
			refused = refusal{code: events.CodeBackend}
		} else if refused.fits() && possible {
			r = actual.room(site)
			_, refused = d.fit(r, binding{})
		}
		if refused.fits() {
			refused.code = events.CodeFree
			slots += r.slots()
		}
		t := byCause[refused.cause()]
		if t == nil {
			t = &tally{}
			byCause[refused.cause()], tallies = t, append(tallies, t)
		}
		if t.sites = append(t.sites, site); t.nearest == nil || refused.nearer(t.refusal) ||
			(refused.code == events.CodeCUDA && site.CUDA.Compare(t.nearest.CUDA) > 0) {
			t.nearest, t.refusal = site, refused
		}
	}
	slices.SortStableFunc(tallies, func(a, b *tally) int {
		return cmp.Compare(slices.Index(checkOrder, b.refusal.code), slices.Index(checkOrder, a.refusal.code))
	})
	if free := byCause[cause{code: events.CodeFree}]; free != nil && slots < d.Size() {
		free.refusal.need, free.refusal.have = int64(d.Size()), int64(slots)
		if !possible {
			free.refusal.code = events.CodeNodeCount
		}
	}
	for _, t := range tallies {
		reason := g.reason(d, t, possible)
		if len(g.pools) > 1 {
			reason.Message = fmt.Sprintf("pool %s: %s", d.Name, reason.Message)
		}
		reasons = append(reasons, reason)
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
	return events.Reason{Code: events.CodeGang, Message: "enough nodes suit each task alone, but not the whole gang, which needs " + inWords(g.rules(st))}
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
	if len(newFleet(st, true).backends(g)) > 1 {
		rules = append(rules, "all its tasks on one backend")
	}
	return rules
}

func sortedKeys(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }
