package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Submission is the members that one fact has accepted. A member gets a job of its own when the
// matcher first writes about it. Until then it is an index in a block: one Job that stands for all
// the members that are in the same state.
type Submission struct {
	*events.ArrayAccepted `json:"-"`
	Accepted              events.Event `json:"accepted"`
	// Current is the members that have not been rerun.
	Current events.Indices `json:"current"`
	// FinishedAt and EndSequence are those of the last member to finish so far.
	FinishedAt  time.Time `json:"finished_at,omitzero"`
	EndSequence uint64    `json:"end_sequence,omitzero"`
	Serial      int       `json:"serial,omitzero"` // of its newest block

	template   *Job   // the members as they were accepted
	blocks     []*Job // by serial
	jobs       map[int]*Entry
	live       map[int]*Job // those of jobs that have not finished
	ended      map[events.State]events.Indices
	unfinished int
	firstRanks []int32 // for each range of Indices, how many members come before it
}

// IsBlock reports whether the job stands for several members, or for one that has no job of its own.
func (j *Job) IsBlock() bool { return len(j.Members) > 0 }

// Size is how many jobs this one stands for.
func (j *Job) Size() int { return max(1, j.Members.Len()) }

// Index is the job's index in its array, or 0.
func (j *Job) Index() int {
	if j.Spec.Array == nil {
		return 0
	}
	return j.Spec.Array.Index
}

// rangesPerFact keeps a fact or an answer far below the smallest max_payload.
const rangesPerFact = 10_000

// Chunks splits a set into ones that are small enough to send.
func Chunks(indices events.Indices) []events.Indices {
	return slices.Collect(slices.Chunk(slices.Clone(indices), rangesPerFact))
}

// Facts says the same of the job, or of each member of a block.
func (j *Job) Facts(data any) (facts []events.Event) {
	if !j.IsBlock() {
		return []events.Event{j.Fact(data)}
	}
	for _, indices := range Chunks(j.Members) {
		changed := events.NewArrayChanged(j.ID, indices, data)
		facts = append(facts, events.Event{Team: j.Team, Subject: j.Array, TraceParent: j.TraceParent, Data: changed})
	}
	return facts
}

// Only returns a copy of a block that has just some of its members.
func (j *Job) Only(indices events.Indices) *Job {
	part := *j
	part.Members = indices
	return &part
}

// member returns one of a block's members as a job, which the state does not keep.
func (j *Job) member(index int) *Job {
	member := *j
	member.Members, member.Serial = nil, 0
	member.Accepted = j.Accepted.ForMember(index)
	member.JobAccepted = member.Accepted.Data.(*events.JobAccepted)
	if j.isUpdated() {
		member.update(j.updates())
	}
	member.AttemptSpec = &member.Spec
	if member.Spec.Stage != nil {
		member.UpdateShape()
	}
	return &member
}

func (sub *Submission) blockOf(index int) *Job {
	for _, block := range sub.blocks {
		if block.Members.Has(index) {
			return block
		}
	}
	return nil
}

// Member returns the member of a submission with an index, or nil.
func (s *State) Member(sub *Submission, index int) *Job {
	if entry := sub.jobs[index]; entry != nil {
		return s.Open(entry)
	}
	if block := sub.blockOf(index); block != nil {
		return block.member(index)
	}
	return nil
}

// submissionOf returns the submission and the index of a member's ID, or nil.
func (s *State) submissionOf(id string) (*Submission, int) {
	accepted, index, ok := events.SplitMemberID(id)
	entry := s.withID(accepted)
	if ok && entry != nil && entry.submission != nil && entry.submission.Indices.Has(index) {
		return entry.submission, index
	}
	return nil, 0
}

// liveAmong returns the unfinished members with jobs of their own, by index.
func (sub *Submission) liveAmong(indices events.Indices) (jobs []*Job) {
	candidates := maps.Keys(sub.live)
	if len(indices) == 1 && indices.Len() < len(sub.live) {
		candidates = indices.All()
	}
	for index := range candidates {
		if job := sub.live[index]; job != nil && indices.Has(index) {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, byAge)
	return jobs
}

func (s *State) newSubmission(fact events.Event, data *events.ArrayAccepted) *Submission {
	sub := &Submission{ArrayAccepted: data, Accepted: fact, Current: slices.Clone(data.Indices)}
	s.initSubmission(sub)
	return sub
}

func (s *State) initSubmission(sub *Submission) {
	sub.jobs = map[int]*Entry{}
	sub.live = map[int]*Job{}
	sub.ended = map[events.State]events.Indices{}
	sub.unfinished = sub.Indices.Len()
	sub.firstRanks = firstRanksOf(sub.Indices)
	sub.template = s.newJob(sub.Accepted, &sub.JobAccepted)
	sub.template.submission = sub
	sub.template.UpdateShape()
	if r := sub.template.Within; r != nil {
		r.submissions = append(r.submissions, sub)
	}
}

func (s *State) acceptArray(fact events.Event, data *events.ArrayAccepted) {
	if s.withID(data.ID) != nil || len(data.Indices) == 0 {
		return
	}
	sub := s.newSubmission(fact, data)
	block := sub.template.Only(slices.Clone(data.Indices))
	block.State = events.Queued
	sub.blocks = []*Job{block}
	s.addEntry(entryOf(sub.template), block, fact.Time)
}

// openMember gives a queued member a job of its own, for a fact that is about it alone.
func (s *State) openMember(id string) *Job {
	sub, index := s.submissionOf(id)
	if sub == nil {
		return nil
	}
	block := sub.blockOf(index)
	if block == nil || block.State != events.Queued {
		return nil
	}
	job := block.member(index)
	block.Members.Remove(events.IndicesFrom(index, index))
	job.class.size--
	s.inBlocks--
	job.class.add(job)
	if !block.IsBlock() {
		s.dropBlock(block)
	}
	s.listMember(sub, entryOf(job))
	s.arrays[sub.Array].weight.Jobs++
	return job
}

func (s *State) listMember(sub *Submission, entry *Entry) {
	entry.array = s.arrays[sub.Array]
	sub.jobs[entry.Index] = entry
	if entry.job != nil {
		entry.job.submission = sub
		entry.job.Within.addJob(entry.job)
	}
	if entry.Ended == "" {
		sub.live[entry.Index] = entry.job
	}
}

// dropBlock forgets a block whose members have all gone elsewhere.
func (s *State) dropBlock(block *Job) {
	isIt := func(other *Job) bool { return other == block }
	block.submission.blocks = slices.DeleteFunc(block.submission.blocks, isIt)
	if block.class != nil {
		block.class.Blocks = slices.DeleteFunc(block.class.Blocks, isIt)
	}
	delete(s.abandoned, block.key())
}

// split moves some of a block's members to a new one.
func (s *State) split(block *Job, indices events.Indices) *Job {
	sub, part := block.submission, block.Only(indices)
	sub.Serial++
	part.Serial = sub.Serial
	block.Members.Remove(indices)
	sub.blocks = append(sub.blocks, part)
	if part.class != nil {
		part.class.insertBlock(part)
	}
	if s.abandoned[block.key()] != nil {
		s.abandoned[part.key()] = part
	}
	return part
}

// changeMembers calls change for each unfinished job among some members. For the members that are in
// blocks, it splits those blocks as needed and calls it once for each.
func (s *State) changeMembers(sub *Submission, indices events.Indices, change func(*Job)) {
	for _, job := range sub.liveAmong(indices) {
		change(job)
	}
	var changed []*Job
	for _, block := range slices.Clone(sub.blocks) {
		among := block.Members.Intersect(indices)
		if block.State.Final() || len(among) == 0 {
			continue
		}
		if !slices.Equal(among, block.Members) {
			block = s.split(block, among)
		}
		change(block)
		changed = append(changed, block)
	}
	for _, block := range changed {
		s.merge(block)
	}
}

// blockState is all that sets the members of one submission's blocks apart.
type blockState struct {
	class            *EquivalenceClass
	state            events.State
	cancelledBy      string
	paused           bool
	awaits, mayFail  int
	waiting, outcome events.Reason
	failedDependency dependency
	time             events.Duration
	priority         int
	exitCode         int
}

func (j *Job) blockState() blockState {
	if j.State.Final() {
		return blockState{
			state:    j.State,
			outcome:  j.Outcome.Reason,
			exitCode: *cmp.Or(j.Outcome.ExitCode, new(-1)),
			time:     j.Spec.Time,
			priority: j.Priority(),
		}
	}
	return blockState{
		class:            j.class,
		state:            j.State,
		cancelledBy:      j.CancelledBy,
		paused:           j.Paused,
		awaits:           j.Awaits,
		mayFail:          j.MayFail,
		waiting:          j.Waiting,
		failedDependency: *cmp.Or(j.failedDependency, &dependency{}),
		time:             j.Spec.Time,
		priority:         j.Priority(),
	}
}

// merge joins a block to another in the same state, which keeps their number small.
func (s *State) merge(block *Job) {
	state := block.blockState()
	for _, other := range block.submission.blocks {
		if other == block || other.blockState() != state {
			continue
		}
		other.Members.Add(block.Members)
		other.FinishedAt = Latest(other.FinishedAt, block.FinishedAt)
		other.LastSequence = max(other.LastSequence, block.LastSequence)
		s.dropBlock(block)
		return
	}
}

func (s *State) applyToMembers(fact events.Event, data *events.ArrayChanged) {
	entry := s.withID(data.ID)
	if entry == nil || entry.submission == nil {
		return
	}
	s.changeMembers(entry.submission, data.Indices, func(job *Job) {
		own := fact
		if job.IsBlock() {
			own.Data = data.Of(job.ID)
		} else {
			own = fact.ForMember(job.Index())
		}
		s.applyToJob(job, own)
	})
}

func (s *State) finishMembers(sub *Submission, job *Job, at time.Time) {
	if !job.IsBlock() {
		delete(sub.live, job.Index())
	}
	sub.noteEnded(job.indices(), job.State)
	sub.FinishedAt = at
	sub.EndSequence = s.Sequence
	if sub.unfinished == 0 {
		s.countSpecBytes(s.withID(sub.ID), -1)
	}
}

// noteEnded records how some members have finished.
func (sub *Submission) noteEnded(indices events.Indices, state events.State) {
	ended := sub.ended[state]
	ended.Add(indices)
	sub.ended[state] = ended
	sub.unfinished -= indices.Len()
}

// indices is those of a block's members, or the job's own.
func (j *Job) indices() events.Indices {
	if j.IsBlock() {
		return j.Members
	}
	return events.IndicesFrom(j.Index(), j.Index())
}
