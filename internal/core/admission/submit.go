package admission

import (
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// mostArrayBytes bounds an array's spec times its members, since subscribers get the spec with each member.
const mostArrayBytes = 2 * events.GB

func (d *decision) submit(job *events.JobSpec) (Verdict, *events.Refusal) {
	if first := d.st.EntryByKey(d.id); first != nil {
		return d.repeat(first, d.digest)
	}
	first := d.st.EntryByKey(d.firstMemberKey)
	if first != nil && first.InArray() != nil {
		return d.repeatMembers(first, *job)
	}
	admitted, refusal := d.batch.check(d.st, d.Caller, *job, d.now)
	if refusal != nil {
		return Verdict{}, refusal
	}
	accepted := d.accept(d.id, admitted)
	if !job.IsArray() {
		return Verdict{Fact: d.fact(accepted.ID, accepted)}, checkRoomInArray(d.st, d.Caller, job)
	}
	const tagLength = 10
	accepted.Array = accepted.ID
	array := &events.ArrayAccepted{JobAccepted: *accepted, Tag: "array-" + accepted.ID[:tagLength]}
	array.Indices, array.Limit, _ = job.Members() // it has been validated
	if len(job.AfterEach) > 0 {
		array.SpecBytes += rangeBytes * int64(len(array.Indices)*len(job.AfterEach))
	}
	return Verdict{Fact: d.fact(accepted.ID, array)}, checkArraySize(d.Caller, array)
}

// check is Check, and whether the job could ever fit.
func (b *Batch) check(
	st *state.State,
	caller state.Caller,
	job events.JobSpec,
	now time.Time,
) (Admitted, *events.Refusal) {
	admitted, refusal := Check(st, caller, job, now)
	if refusal == nil && !b.couldEverFit(st, caller, &admitted.Spec) {
		refusal = admitted.neverFits(st, caller, now)
	}
	return admitted, refusal
}

func (b *Batch) couldEverFit(st *state.State, caller state.Caller, job *events.JobSpec) bool {
	if b.fits != nil && b.caller == caller && job.Stage == nil && state.SameNeeds(b.fits, job) {
		return true
	} else if !scheduler.CouldEverFit(st, caller, job) {
		return false
	}
	b.caller, b.fits = caller, new(*job)
	return true
}

func (d *decision) accept(key string, admitted Admitted) *events.JobAccepted {
	accepted := &events.JobAccepted{
		ID:          key,
		Unkeyed:     d.unkeyed,
		Name:        nameOf(admitted.Spec),
		User:        d.Caller.User,
		Spec:        admitted.Spec,
		SpecBytes:   admitted.specBytes,
		SpecDigest:  d.digest,
		Warnings:    admitted.Warnings,
		Resolved:    admitted.resolved,
		Reservation: admitted.reservation,
		ReservedOn:  admitted.reservedOn,
	}
	if d.st.Expired() > 0 { // the key may have had a job before, whose output and facts are still about
		accepted.ID = deriveID("job", key, strconv.Itoa(d.st.Expired()))
		accepted.Key = key
	}
	return accepted
}

// checkRoomInArray keeps separate jobs, which expire only with their whole array, from piling up for ever.
func checkRoomInArray(st *state.State, caller state.Caller, job *events.JobSpec) *events.Refusal {
	if job.Array == nil {
		return nil
	}
	key := state.ArrayKey{Team: caller.Team, User: caller.User, Name: job.Array.Name, Limit: job.Array.Limit}
	array := st.Array(key.ID())
	if array != nil && len(array.Parts) >= events.MaxArraySize {
		return caller.Refuse(events.CodeTooLarge,
			"array.name: %s has %d jobs, which is the most in one array; use a new name", key.Name, events.MaxArraySize)
	}
	return nil
}

func checkArraySize(caller state.Caller, array *events.ArrayAccepted) *events.Refusal {
	member := encodedSize(&array.Member(array.Indices.First()).Spec)
	members := array.Indices.Len()
	if events.Size(member*members) > mostArrayBytes {
		return caller.Refuse(events.CodeTooLarge, "array: %d members with a spec of %s each come to more than %s; "+
			"keep long scripts in files, or split the array", members, events.Size(member).Rounded(),
			mostArrayBytes)
	}
	return nil
}

// repeat answers a request whose key has been used.
func (d *decision) repeat(first *state.Entry, digest string) (Verdict, *events.Refusal) {
	job := d.st.Open(first)
	if job.SpecDigest != digest || job.Team != d.Caller.Team || job.User != d.Caller.User {
		return Verdict{}, d.keyConflict(job.ID)
	}
	return Verdict{Fact: job.Accepted, Repeat: true}, nil
}

func (r *Request) keyConflict(job string) *events.Refusal {
	return r.Caller.Refuse(events.CodeKeyConflict,
		"the key %q already belongs to job %s, which has another spec; use a new key for a new job", r.ID, job)
}

// repeatMembers answers for an array that the log has as separate jobs, under the keys KEY#0, KEY#1 and so on.
func (d *decision) repeatMembers(first *state.Entry, job events.JobSpec) (Verdict, *events.Refusal) {
	array := first.InArray()
	indices, limit, _ := job.Members()
	job.Array = &events.ArrayMember{Name: first.Array, Index: first.Index, Limit: limit}
	verdict, refusal := d.repeat(first, digest(jobspec.Normalize(job)))
	if refusal != nil || !slices.Equal(indices, array.Indices) {
		return Verdict{}, d.keyConflict(first.ID)
	}
	accepted := &events.ArrayAccepted{
		JobAccepted: *d.st.Open(first).JobAccepted,
		Indices:     indices,
		Limit:       limit,
		Tag:         first.Array,
		Separate:    true,
	}
	accepted.ID, accepted.Array = array.ID, array.ID
	verdict.Fact.Subject, verdict.Fact.Data = array.ID, accepted
	return verdict, nil
}
