package state

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// EquivalenceClass is queued jobs of one user that are alike, so that whatever keeps the first waiting
// keeps them all. A round costs the number of runs, not of jobs.
type EquivalenceClass struct {
	Jobs   []*Job // those with holds, and then oldest first, or by index within an array
	Blocks []*Job // whose members come after those
	// Since is when the run began or last had a job placed.
	Since time.Time

	key     classKey
	size    int
	ages    []uint64 // beside the jobs, since a walk along a long line needs nothing else of them
	waiting map[events.Code]int
}

// ClassOfOne returns a run of one job that is not in the state.
func ClassOfOne(job *Job, since time.Time) *EquivalenceClass {
	return &EquivalenceClass{Jobs: []*Job{job}, Since: since, size: 1, ages: []uint64{job.Accepted.Sequence}}
}

// Len is the number of jobs in the run, with each member of a block.
func (r *EquivalenceClass) Len() int { return r.size }

// First returns the job or the block that leads the run.
func (r *EquivalenceClass) First() *Job {
	if len(r.Jobs) > 0 {
		return r.Jobs[0]
	}
	return r.Blocks[0]
}

// At returns the job at a position. A block's member is a new copy each time.
func (r *EquivalenceClass) At(at int) *Job {
	if at < len(r.Jobs) {
		return r.Jobs[at]
	}
	at -= len(r.Jobs)
	for _, block := range r.Blocks {
		if one := block.Members.Slice(at, 1); one != nil {
			return block.member(one.First())
		}
		at -= block.Members.Len()
	}
	return nil
}

// PositionOf reverses At.
func (r *EquivalenceClass) PositionOf(job *Job) int {
	at := len(r.Jobs)
	for _, block := range r.Blocks {
		if block.submission == job.submission && block.Members.Has(job.Index()) {
			return at + block.Members.Rank(job.Index())
		}
		at += block.Members.Len()
	}
	at, _ = slices.BinarySearchFunc(r.Jobs, job, classOrder)
	return at
}

// BlocksAfter returns copies of the blocks, with only the members that come after a position.
func (r *EquivalenceClass) BlocksAfter(at int) (blocks []*Job) {
	skip := max(0, at+1-len(r.Jobs))
	for _, block := range r.Blocks {
		if skip == 0 {
			blocks = append(blocks, block)
		} else if rest := block.Members.Slice(skip, math.MaxInt); rest != nil {
			blocks, skip = append(blocks, block.Only(rest)), 0
		} else {
			skip -= block.Members.Len()
		}
	}
	return blocks
}

// Age returns the sequence at which the job at a position was accepted. Members in blocks count as those of the first.
func (r *EquivalenceClass) Age(at int) uint64 {
	if at < len(r.ages) {
		return r.ages[at]
	}
	return r.Blocks[0].Accepted.Sequence
}

// CountWaiting returns how many of Jobs were last given a reason with this code.
func (r *EquivalenceClass) CountWaiting(code events.Code) int { return r.waiting[code] }

// JobsToTell returns those of Jobs after a position, from the first on that has yet to be given a reason
// with this code. Most jobs join a class at its end, so that is seldom far from there.
func (r *EquivalenceClass) JobsToTell(after int, code events.Code) []*Job {
	if after >= len(r.Jobs) {
		return nil
	}
	untold := len(r.Jobs) - r.CountWaiting(code)
	for _, job := range r.Jobs[:after+1] {
		if job.Waiting.Code != code {
			untold--
		}
	}
	from := len(r.Jobs)
	for untold > 0 {
		from--
		if r.Jobs[from].Waiting.Code != code {
			untold--
		}
	}
	return r.Jobs[from:]
}

type classKey struct {
	ArrayKey
	shape            Shape
	awaiting, paused bool
	notBefore        int64 // in Unix nanoseconds, for jobs that joined before their time
}

// Class returns the run that a queued job is in.
func (j *Job) Class() *EquivalenceClass { return j.class }

// Classes yields the runs in no order.
func (s *State) Classes() iter.Seq[*EquivalenceClass] { return maps.Values(s.classes) }

// Queued is the number of jobs that wait for a placement.
func (s *State) Queued() int { return s.queued }

// Queue returns the jobs that wait for a placement, by priority and then by age.
func (s *State) Queue() []*Job {
	var queue []*Job
	for run := range s.Classes() {
		for at := range run.Len() {
			queue = append(queue, run.At(at))
		}
	}
	slices.SortFunc(queue, func(a, b *Job) int { return cmp.Or(cmp.Compare(b.Priority(), a.Priority()), byAge(a, b)) })
	return queue
}

// Holding returns the jobs for which nodes are being kept, oldest first.
func (s *State) Holding() []*Job { return oldestFirst(s.holding) }

// classOrder keeps a job that is put back in the queue from displacing one that has a hold.
func classOrder(a, b *Job) int {
	if a.HeldSince != b.HeldSince {
		return cmp.Compare(cmp.Or(a.HeldSince, math.MaxUint64), cmp.Or(b.HeldSince, math.MaxUint64))
	}
	return cmp.Or(cmp.Compare(a.Index(), b.Index()), byAge(a, b))
}

// setState keeps the runs in step with the job's state.
func (s *State) setState(job *Job, next events.State, at time.Time) {
	job.State = next
	if next == events.Queued {
		s.enqueue(job, at)
	} else if job.class != nil {
		s.dequeue(job)
		s.setHold(job, &events.JobHeld{})
	}
}

// changeQueuedJob makes a change that may put a queued job in another run.
func (s *State) changeQueuedJob(job *Job, at time.Time, change func()) {
	if job.class == nil {
		change()
		return
	}
	s.dequeue(job)
	change()
	s.enqueue(job, at)
}

func (s *State) enqueue(job *Job, at time.Time) {
	s.addToClass(job, job.NotBefore.After(at), Latest(at, job.NotBefore))
}

// addToClass puts a job in its run. One that is early joins only those that wait for the same time.
func (s *State) addToClass(job *Job, early bool, since time.Time) {
	key := classKey{ArrayKey: job.ArrayKey(), shape: job.Shape, awaiting: job.Awaits > 0, paused: job.Paused}
	key.Team, key.User = job.Team, job.User
	if early {
		key.notBefore = job.NotBefore.UnixNano()
	}
	job.class = s.classes[key]
	if job.class == nil {
		job.class = &EquivalenceClass{Since: since, key: key, waiting: map[events.Code]int{}}
		s.classes[key] = job.class
	}
	job.class.add(job)
	s.queued += job.Size()
	s.inBlocks += job.Members.Len()
}

func (s *State) dequeue(job *Job) {
	run := job.class
	run.remove(job)
	s.queued -= job.Size()
	s.inBlocks -= job.Members.Len()
	job.class = nil
	if run.size == 0 {
		delete(s.classes, run.key)
	}
}

func (r *EquivalenceClass) add(job *Job) {
	r.size += job.Size()
	if job.IsBlock() {
		r.insertBlock(job)
		return
	}
	i := len(r.Jobs)
	if i > 0 && classOrder(r.Jobs[i-1], job) > 0 {
		i, _ = slices.BinarySearchFunc(r.Jobs, job, classOrder)
	}
	r.Jobs, r.ages = slices.Insert(r.Jobs, i, job), slices.Insert(r.ages, i, job.Accepted.Sequence)
	r.waiting[job.Waiting.Code]++
}

func (r *EquivalenceClass) insertBlock(block *Job) {
	i, _ := slices.BinarySearchFunc(r.Blocks, block, byAge)
	r.Blocks = slices.Insert(r.Blocks, i, block)
}

func (r *EquivalenceClass) remove(job *Job) {
	r.size -= job.Size()
	if job.IsBlock() {
		r.Blocks = slices.DeleteFunc(r.Blocks, func(other *Job) bool { return other == job })
		return
	}
	if r.Jobs[0] == job {
		r.Jobs[0] = nil
		r.Jobs, r.ages = r.Jobs[1:], r.ages[1:] // the usual case, without moving a long run
	} else {
		i, _ := slices.BinarySearchFunc(r.Jobs, job, classOrder)
		r.Jobs, r.ages = slices.Delete(r.Jobs, i, i+1), slices.Delete(r.ages, i, i+1)
	}
	r.waiting[job.Waiting.Code]--
}

func (j *Job) setWaiting(reason events.Reason) {
	if j.class != nil && !j.IsBlock() {
		j.class.waiting[j.Waiting.Code]--
		j.class.waiting[reason.Code]++
	}
	j.Waiting = reason
}

func (s *State) setHold(job *Job, hold *events.JobHeld) {
	if job.class != nil && (job.Hold == nil) != (len(hold.Nodes) == 0) {
		job.class.remove(job)
		defer job.class.add(job)
	}
	if len(hold.Nodes) == 0 {
		job.Hold, job.HeldSince = nil, 0
		delete(s.holding, job.ID)
		return
	}
	job.Hold, job.HeldSince, s.holding[job.ID] = hold, cmp.Or(job.HeldSince, s.Sequence), job
}

func (s *State) abandon(job *Job, at time.Time) {
	s.abandoned[job.key()] = job
	s.setState(job, events.Stopping, at)
}
