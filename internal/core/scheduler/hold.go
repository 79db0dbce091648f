package scheduler

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// hold is a placement that lies ahead.
type hold struct {
	*placement
	job     *state.Job
	nodes   []string
	victims []*state.Job // that must be evicted for it
	evicted []string     // that have been
	// until is when the jobs with limits will have left. That is also the start, unless it
	// waits for one without a limit.
	until, start time.Time
	running      bool // it waits for a job that has not been told to stop
	kept         bool // it is in the log, and so keeps its place in line
}

// hold finds a job that cannot start the room that frees soonest, and keeps others off it.
// For each model only the first such job waits for running jobs to end; any may evict.
func (r *round) hold(g *gang) *hold {
	if r.Policy == FIFO || r.Policy == Greedy || r.NoWaiting {
		return nil
	}
	r.catchUp()
	var h *hold
	if waiting := r.unclaimed(g); waiting != nil {
		h = r.plan(waiting, true)
	}
	if h == nil && r.st.Evictable > 0 && len(r.claimed) > 0 && (hasEvicted(g.job) || r.mayEvictFor(g)) {
		// Without a victim, this would only take from the jobs ahead what is being freed anyway.
		h = r.plan(g, false)
		if h != nil && len(h.victims) == 0 && !hasEvicted(g.job) {
			h = nil
		}
	}
	if h == nil {
		return nil
	}
	h.kept = g.job.Hold != nil || len(h.victims) > 0 || r.gathers(h)
	r.evictWhenDue(h)
	r.write(h)
	r.expect(h, false)
	r.ledger.book(g.job, h.tasks, len(h.evicted) > 0)
	for _, task := range h.tasks {
		site := r.st.SiteOf(task)
		r.held[site] = append(r.held[site], h)
		r.contest(site)
		if len(h.evicted) == 0 {
			r.claimed = append(r.claimed, claimed{g.scope(), modelOf(task)})
		}
	}
	return h
}

func hasEvicted(job *state.Job) bool { return job.Hold != nil && len(job.Hold.Victims) > 0 }

func modelOf(task events.Task) string {
	if len(task.GPUs) == 0 {
		return ""
	}
	return task.GPUs[0].Model
}

// unclaimed returns the gang barred from the models that jobs ahead wait for, or nil if that
// leaves it none. A gang that could use none of their nodes wants other hardware in any case.
func (r *round) unclaimed(g *gang) *gang {
	if len(r.claimed) == 0 || !r.couldUseHeld(g) {
		return g
	}
	waiting := *g
	waiting.barred = maps.Clone(g.barred)
	for _, c := range r.claimed {
		// The helpers of a gang with GPUs do not compete with jobs that have none.
		if c.within == g.scope() && (c.model != "" || !g.hasGPUs()) {
			waiting.bar(c.model, events.CodeHeldForOther)
		}
	}
	open := func(sort *state.DeviceType) bool {
		return waiting.barred[sort.GPU.Model] == "" && slices.ContainsFunc(g.pools, func(d *demand) bool { return d.accepts(sort.GPU.Model) })
	}
	if waiting.barred[""] != "" || (g.hasGPUs() && !slices.ContainsFunc(r.st.DeviceTypes(), open)) {
		return nil
	}
	return &waiting
}

// scope is the reservation whose jobs alone compete with the gang, if there is one.
func (g *gang) scope() *state.Reservation {
	if g.confined() {
		return g.within
	}
	return nil
}

func (g *gang) hasGPUs() bool {
	return slices.ContainsFunc(g.pools, func(d *demand) bool { return len(d.choices) > 0 })
}

func (g *gang) couldUse(site *state.Site) bool {
	return g.preference(site) >= 0 && slices.ContainsFunc(g.pools, func(d *demand) bool {
		return d.suits(site) && (len(d.choices) > 0) == g.hasGPUs()
	})
}

func (r *round) couldUseHeld(g *gang) bool {
	for site := range r.held {
		if g.couldUse(site) {
			return true
		}
	}
	return false
}

// plan finds where a gang can start soonest, and evicts for that only if waiting would not do as well.
func (r *round) plan(g *gang, mayWait bool) *hold {
	logged := g.job.Hold
	// While its victims are leaving on time, there is no need to search the whole fleet in every round.
	if hasEvicted(g.job) && logged.Start.After(r.now) {
		if kept := r.planOn(logged.Nodes, g, mayWait); kept != nil && !kept.running && len(kept.victims) == 0 && !kept.start.IsZero() && !kept.start.After(logged.Start) {
			return kept
		}
	}
	h := r.planOn(nil, g, mayWait)
	// Whom it may evict depends on what it holds, so between equal nodes it could go back and forth for ever.
	if h != nil && logged != nil && !h.start.IsZero() && !h.start.Before(logged.Start) && !slices.Equal(h.nodes, logged.Nodes) {
		if kept := r.planOn(logged.Nodes, g, mayWait); kept != nil && !kept.start.IsZero() && !kept.start.After(h.start) && len(kept.victims) <= len(h.victims) {
			return kept
		}
	}
	return h
}

// planOn plans on the nodes with these names, or without any on all.
func (r *round) planOn(nodes []string, g *gang, mayWait bool) *hold {
	s := &search{round: r, gang: g, mayWait: mayWait, mayEvict: r.st.Evictable > 0, entitled: r.ledger.entitled(g)}
	s.highestVictim = r.highestVictim(g, s.entitled)
	if nodes != nil {
		s.sites = r.present.sitesNamed(nodes)
	}
	if hasEvicted(g.job) {
		s.horizon = g.job.Hold.Start // it has made its choice, and evicts no more just to be a little sooner
	}
	h := r.holdOf(g.job, s.place())
	if h == nil || len(h.victims) == 0 || h.start.IsZero() {
		return h
	}
	h = s.hurry(h)
	s.horizon = h.start
	if patient := s.by(h.start); patient != nil {
		h = patient
	}
	return s.spare(h)
}

// by searches again, for a hold that starts no later than a time.
func (s *search) by(start time.Time) *hold {
	if h := s.holdOf(s.gang.job, s.place()); h != nil && !h.start.IsZero() && !h.start.After(start) {
		return h
	}
	return nil
}

// punctuality is how late a hold may start, since a round comes a little after it is due.
const punctuality = time.Second

// hurry passes over the cheapest victims if their grace period would outlast the start that was logged.
func (s *search) hurry(h *hold) *hold {
	logged := h.job.Hold
	for logged != nil && !logged.Start.IsZero() && h.start.Sub(logged.Start) > punctuality && h.start.After(h.until) {
		slow := s.slowGrace
		s.slowGrace = longestGrace(h.victims)
		sooner := s.by(h.start.Add(-1))
		if sooner == nil {
			s.slowGrace = slow
			break
		}
		h = sooner
	}
	return h
}

// spare drops each victim that the others make needless, as a gang on several nodes may.
func (s *search) spare(h *hold) *hold {
	if !slices.ContainsFunc(h.victims, func(victim *state.Job) bool { return len(victim.Last().Tasks) > 1 }) {
		return h
	}
	for _, victim := range slices.Clone(h.victims) {
		if len(h.victims) == 1 || !slices.Contains(h.victims, victim) {
			continue
		}
		s.only = slices.DeleteFunc(slices.Clone(h.victims), func(other *state.Job) bool { return other == victim })
		if fewer := s.by(h.start); fewer != nil {
			h = fewer
		}
	}
	return h
}

func (r *round) holdOf(job *state.Job, p *placement) *hold {
	if p == nil {
		return nil
	}
	h := &hold{placement: p, job: job, until: r.now}
	untimed := false
	for i, w := range p.waits {
		if name := p.tasks[i].Site(); !slices.Contains(h.nodes, name) {
			h.nodes = append(h.nodes, name)
		}
		for _, victim := range w.victims {
			if !slices.Contains(h.victims, victim) {
				h.victims = append(h.victims, victim)
			}
		}
		h.until, h.running, untimed = state.Latest(h.until, w.until), h.running || w.running, untimed || w.untimed > 0
	}
	if !untimed {
		h.start = state.Latest(h.until, r.now.Add(longestGrace(h.victims)))
	}
	return h
}

func longestGrace(jobs []*state.Job) (grace time.Duration) {
	for _, job := range jobs {
		grace = max(grace, job.Grace())
	}
	return grace
}

// gathers reports whether a hold keeps anything idle. From then on it keeps its place, or
// that wait would have been for nothing.
func (r *round) gathers(h *hold) bool {
	for i, task := range h.tasks {
		room := r.present.room(r.st.SiteOf(task))
		for at, gpu := range room.GPUs {
			if room.bookedMilli(at) == 0 && slices.ContainsFunc(task.GPUs, func(own events.TaskGPU) bool { return own.ID == gpu.ID }) {
				return true
			}
		}
		if len(h.waits[i].tenants) == 0 {
			return true
		}
	}
	return false
}

// evictWhenDue evicts a hold's victims once nothing else will outlast their grace period.
func (r *round) evictWhenDue(h *hold) {
	if h.start.IsZero() || (len(h.victims) > 0 && !r.ledger.willAllow(h)) {
		return
	}
	if hasEvicted(h.job) {
		var earlier []*state.Job
		for _, id := range h.job.Hold.Victims {
			if victim := r.st.Job(id); victim != nil { // or it has ended and expired
				earlier = append(earlier, victim)
			}
		}
		if !h.running || !h.until.After(r.now.Add(longestGrace(earlier))) {
			h.evicted = slices.Clone(h.job.Hold.Victims)
		}
	}
	if due := h.until.Add(-longestGrace(h.victims)); len(h.victims) > 0 && h.running && due.After(r.now) {
		r.wakeBy(due)
		return
	}
	for _, victim := range h.victims {
		h.evicted = append(h.evicted, victim.ID)
		r.evict(victim)
	}
}

// wakeToEvict asks for a round by the time that a job which has borrowed held room must be told to go.
func (r *round) wakeToEvict(job *state.Job, tasks []events.Task) {
	for _, task := range tasks {
		for _, h := range r.held[r.st.SiteOf(task)] {
			if due := h.start.Add(-job.Grace()); job.Spec.Preemptible && due.After(r.now) {
				r.wakeBy(due)
			}
		}
	}
}

// write logs a hold if it has changed, and with it the evictions that are new.
func (r *round) write(h *hold) {
	if !h.kept {
		return
	}
	r.renew(h.job)
	held, was := &events.JobHeld{Name: h.job.Name, Nodes: h.nodes, Start: h.start, Victims: h.evicted}, h.job.Hold
	var evictions []events.Event
	for _, victim := range h.victims {
		if r.evicted[victim] {
			evictions = append(evictions, victim.Fact(state.Eviction(victim, h.job)))
		}
	}
	held.Evicts = len(evictions)
	// A start that is overdue moves with the clock, and is no news.
	if was == nil || held.Evicts > 0 || !slices.Equal(was.Nodes, held.Nodes) || !slices.Equal(was.Victims, held.Victims) ||
		was.Start.IsZero() != held.Start.IsZero() || (!was.Start.Equal(held.Start) && held.Start.After(r.now)) {
		r.facts = append(r.facts, h.job.Fact(held))
	}
	r.facts = append(r.facts, evictions...)
}

// tellVictims writes the job.preempted that a matcher did not live to write after its hold.
func (r *round) tellVictims() {
	for _, holder := range r.holding {
		for _, id := range state.NewVictims(holder.Hold) {
			if r.st.IsPlaced(id) && r.st.Job(id).Last().EvictionUnannounced {
				victim := r.st.Job(id)
				r.facts = append(r.facts, victim.Fact(victim.Last().Eviction))
			}
		}
	}
}

func (r *round) releaseOtherHolds() {
	for _, job := range r.holding {
		if !r.renewed[job] {
			r.facts = append(r.facts, job.Fact(&events.JobHeld{Name: job.Name, Nodes: []string{}}))
		}
	}
}

// reason says of an imagined job what would be done for it, since nothing has been.
func (h *hold) reason(g *gang, imagined bool) events.Reason {
	switch {
	case len(h.evicted) > 0 && imagined:
		return events.Reason{Code: events.CodePreempting, Message: "needs " + g.describe() + "; it would evict " + count(len(h.evicted), "preemptible job") + " and then start"}
	case h.kept && imagined:
		return events.Reason{Code: events.CodeHeld, Message: "needs " + g.describe() + "; the fleet is busy, and nodes would be held for it as they come free"}
	case len(h.evicted) > 0:
		return events.Reason{Code: events.CodePreempting, Message: "needs " + g.describe() + "; it starts once the jobs evicted for it have stopped"}
	case h.kept:
		return events.Reason{Code: events.CodeHeld, Message: "needs " + g.describe() + "; the fleet is busy, and nodes are held for it as they come free"}
	}
	return g.busy()
}
