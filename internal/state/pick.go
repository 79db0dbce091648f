package state

import (
	"math"

	"github.com/berth/berth/pkg/events"
)

// Pick is a selected job, or some selected members of one submission. A separate job has its index in
// its array, or 0.
type Pick struct {
	Entry   *Entry
	Indices events.Indices
}

// Unfinished returns the jobs and the blocks that have not finished. The blocks are copies with only the
// picked members.
func (p Pick) Unfinished() []*Job {
	sub := p.Entry.submission
	if sub == nil && p.Entry.Ended == "" {
		return []*Job{p.Entry.job}
	}
	if sub == nil {
		return nil
	}
	var jobs []*Job
	for _, block := range sub.blocks {
		if among := block.Members.Intersect(p.Indices); len(among) > 0 && !block.State.Final() {
			jobs = append(jobs, block.Only(among))
		}
	}
	return append(sub.liveAmong(p.Indices), jobs...)
}

// EachState visits all that is picked, each index once, with its state.
func (p Pick) EachState(visit func(events.State, events.Indices)) {
	for _, job := range p.Unfinished() {
		visit(job.State, job.indices())
	}
	if p.Entry.Ended != "" {
		visit(p.Entry.Ended, p.Indices)
	}
	if p.Entry.submission == nil {
		return
	}
	for _, state := range []events.State{events.Failed, events.Cancelled, events.Succeeded} {
		if among := p.Entry.submission.ended[state].Intersect(p.Indices); len(among) > 0 {
			visit(state, among)
		}
	}
}

// JobOf returns the job of a pick with one of its indices.
func (s *State) JobOf(p Pick, index int) *Job {
	if p.Entry.submission != nil {
		return s.Member(p.Entry.submission, index)
	}
	return s.Open(p.Entry)
}

// eachFinished visits the blocks, and then the entries, that a pick of finished jobs is made of.
func (p Pick) eachFinished(visitBlock func(*Job, events.Indices), visitEntry func(*Entry)) {
	sub := p.Entry.submission
	if sub == nil {
		visitEntry(p.Entry)
		return
	}
	rest := p.Indices
	for _, block := range sub.blocks {
		if among := block.Members.Intersect(p.Indices); len(among) > 0 {
			visitBlock(block, among)
			rest = rest.Minus(among)
		}
	}
	for index := range rest.All() {
		visitEntry(sub.jobs[index])
	}
}

// EachFinishedJob visits a pick of finished jobs, with each block once for all its members.
func (s *State) EachFinishedJob(p Pick, visit func(*Job, events.Indices)) {
	p.eachFinished(visit, func(entry *Entry) { visit(s.Open(entry), events.IndicesFrom(entry.Index, entry.Index)) })
}

// FirstToFinish returns the job or the block that did, among picks of finished jobs.
func (s *State) FirstToFinish(picks []Pick) *Job {
	first := &Entry{EndSequence: math.MaxUint64}
	consider := func(entry *Entry) {
		if entry.EndSequence < first.EndSequence {
			first = entry
		}
	}
	considerBlock := func(block *Job, _ events.Indices) {
		consider(&Entry{EndSequence: block.LastSequence, job: block})
	}
	for _, pick := range picks {
		pick.eachFinished(considerBlock, consider)
	}
	return s.Open(first)
}

// Current narrows a pick down to the jobs that have not been rerun.
func (p Pick) Current() Pick { return Pick{p.Entry, p.Indices.Intersect(p.Entry.currentIndices())} }

// InStates narrows a pick down to the jobs in some states.
func (p Pick) InStates(wanted func(events.State) bool) Pick {
	narrowed := Pick{Entry: p.Entry}
	p.EachState(func(state events.State, indices events.Indices) {
		if wanted(state) {
			narrowed.Indices.Add(indices)
		}
	})
	return narrowed
}
