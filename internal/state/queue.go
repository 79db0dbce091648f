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

// Run is queued jobs of one user that are alike, so that whatever keeps the first waiting
// keeps them all. A round costs the number of runs, not of jobs.
type Run struct {
	Jobs   []*Job // those with holds, and then oldest first, or by index within an array
	Blocks []*Job // whose members come after those
	// Since is when the run began or last had a job placed.
	Since time.Time

	key  runKey
	size int
	ages []uint64 // beside the jobs, since a walk along a long line needs nothing else of them
	told map[events.Code]int
}

// RunOf returns a run of one job that is not in the state.
func RunOf(job *Job, since time.Time) *Run {
	return &Run{Jobs: []*Job{job}, Since: since, size: 1, ages: []uint64{job.Accepted.Sequence}}
}

// Len is the number of jobs in the run, with each member of a block.
func (r *Run) Len() int { return r.size }

// First returns the job or the block that leads the run.
func (r *Run) First() *Job {
	if len(r.Jobs) > 0 {
		return r.Jobs[0]
	}
	return r.Blocks[0]
}

// At returns the job at a position. A block's member is a new copy each time.
func (r *Run) At(at int) *Job {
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
func (r *Run) PositionOf(job *Job) int {
	at := len(r.Jobs)
	for _, block := range r.Blocks {
		if block.submission == job.submission && block.Members.Has(job.Index()) {
			return at + block.Members.Rank(job.Index())
		}
		at += block.Members.Len()
	}
	at, _ = slices.BinarySearchFunc(r.Jobs, job, runOrder)
	return at
}

// BlocksAfter returns copies of the blocks, with only the members that come after a position.
func (r *Run) BlocksAfter(at int) (blocks []*Job) {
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
func (r *Run) Age(at int) uint64 {
	if at < len(r.ages) {
		return r.ages[at]
	}
	return r.Blocks[0].Accepted.Sequence
}

// Told returns how many of the run's Jobs were last given a reason with this code.
func (r *Run) Told(code events.Code) int { return r.told[code] }

type runKey struct {
	ArrayKey
	shape            Shape
	awaiting, paused bool
	notBefore        int64 // in Unix nanoseconds, for jobs that joined before their time
}

// Run returns the run that a queued job is in.
func (j *Job) Run() *Run { return j.run }

// Runs yields the runs in no order.
func (s *State) Runs() iter.Seq[*Run] { return maps.Values(s.runs) }

// Queued is the number of jobs that wait for a placement.
func (s *State) Queued() int { return s.queued }

// Queue returns the jobs that wait for a placement, by priority and then by age.
func (s *State) Queue() []*Job {
	var queue []*Job
	for run := range s.Runs() {
		for at := range run.Len() {
			queue = append(queue, run.At(at))
		}
	}
	slices.SortFunc(queue, func(a, b *Job) int { return cmp.Or(cmp.Compare(b.Priority(), a.Priority()), byAge(a, b)) })
	return queue
}

// Holding returns the jobs for which nodes are being kept, oldest first.
func (s *State) Holding() []*Job { return oldestFirst(s.holding) }

// runOrder keeps a job that is put back in the queue from displacing one that has a hold.
func runOrder(a, b *Job) int {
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
	} else if job.run != nil {
		s.dequeue(job)
		s.setHold(job, &events.JobHeld{})
	}
}

// requeue makes a change that may put a queued job in another run.
func (s *State) requeue(job *Job, at time.Time, change func()) {
	if job.run == nil {
		change()
		return
	}
	s.dequeue(job)
	change()
	s.enqueue(job, at)
}

func (s *State) enqueue(job *Job, at time.Time) {
	s.join(job, job.NotBefore.After(at), Latest(at, job.NotBefore))
}

// join puts a job in its run. One that is early joins only those that wait for the same time.
func (s *State) join(job *Job, early bool, since time.Time) {
	key := runKey{ArrayKey: job.ArrayKey(), shape: job.Shape, awaiting: job.Awaits > 0, paused: job.Paused}
	key.Team, key.User = job.Team, job.User
	if early {
		key.notBefore = job.NotBefore.UnixNano()
	}
	job.run = s.runs[key]
	if job.run == nil {
		job.run = &Run{Since: since, key: key, told: map[events.Code]int{}}
		s.runs[key] = job.run
	}
	job.run.add(job)
	s.queued += job.Size()
	s.inBlocks += job.Members.Len()
}

func (s *State) dequeue(job *Job) {
	run := job.run
	run.remove(job)
	s.queued -= job.Size()
	s.inBlocks -= job.Members.Len()
	job.run = nil
	if run.size == 0 {
		delete(s.runs, run.key)
	}
}

func (r *Run) add(job *Job) {
	r.size += job.Size()
	if job.IsBlock() {
		r.insertBlock(job)
		return
	}
	i := len(r.Jobs)
	if i > 0 && runOrder(r.Jobs[i-1], job) > 0 {
		i, _ = slices.BinarySearchFunc(r.Jobs, job, runOrder)
	}
	r.Jobs, r.ages = slices.Insert(r.Jobs, i, job), slices.Insert(r.ages, i, job.Accepted.Sequence)
	r.told[job.Waiting.Code]++
}

func (r *Run) insertBlock(block *Job) {
	i, _ := slices.BinarySearchFunc(r.Blocks, block, byAge)
	r.Blocks = slices.Insert(r.Blocks, i, block)
}

func (r *Run) remove(job *Job) {
	r.size -= job.Size()
	if job.IsBlock() {
		r.Blocks = slices.DeleteFunc(r.Blocks, func(other *Job) bool { return other == job })
		return
	}
	if r.Jobs[0] == job {
		r.Jobs[0] = nil
		r.Jobs, r.ages = r.Jobs[1:], r.ages[1:] // the usual case, without moving a long run
	} else {
		i, _ := slices.BinarySearchFunc(r.Jobs, job, runOrder)
		r.Jobs, r.ages = slices.Delete(r.Jobs, i, i+1), slices.Delete(r.ages, i, i+1)
	}
	r.told[job.Waiting.Code]--
}

func (j *Job) setWaiting(reason events.Reason) {
	if j.run != nil && !j.IsBlock() {
		j.run.told[j.Waiting.Code]--
		j.run.told[reason.Code]++
	}
	j.Waiting = reason
}

func (s *State) setHold(job *Job, hold *events.JobHeld) {
	if job.run != nil && (job.Hold == nil) != (len(hold.Nodes) == 0) {
		job.run.remove(job)
		defer job.run.add(job)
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
