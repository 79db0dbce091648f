package audit

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"iter"

	"github.com/berth/berth/pkg/events"
)

// array is the jobs that share an array's ID, reruns too.
type array struct {
	jobs    []*job
	byIndex map[int][]*job
	live    int
	// unfinished and endedAt tell whether it may have expired, after which separate jobs can bring its ID back.
	unfinished, endedAt int
}

// eachOnce drops repeats, and follows a fact about members with each member's own. A raw log
// lacks those, a tail has them next, and a plain subscriber gets them some time later.
func eachOnce(facts []events.Event) iter.Seq[events.Event] {
	return func(yield func(events.Event) bool) {
		seen := map[[2]string]bool{}
		offer := func(fact events.Event) bool {
			key := [2]string{fact.Source, fact.ID}
			if seen[key] {
				return true
			}
			seen[key] = true
			return yield(fact)
		}
		for _, fact := range facts {
			if !offer(fact) {
				return
			}
			for index := range fact.Members().All() {
				if !offer(fact.ForMember(index)) {
					return
				}
			}
		}
	}
}

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz")

// arrayID is the ID that a member came with. The first release submits an array as separate jobs, whose
// dependents name them by a hash of what they share.
func arrayID(team string, j *job) string {
	if j.Array != "" {
		return j.Array
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", team, j.User, j.Spec.Array.Name, j.Spec.Array.Limit))
	return idEncoding.EncodeToString(sum[:10])[:14]
}

// addToArray puts a new job in its array, in place of the member that it reruns.
func (a *auditor) addToArray(team string, j *job) {
	id := arrayID(team, j)
	index := j.Spec.Array.Index
	if a.arrays[id] == nil {
		a.arrays[id] = &array{byIndex: map[int][]*job{}}
	}
	in := a.arrays[id]
	if j.Array == "" && in.mayHaveExpired(a.expiredAt) {
		for _, old := range in.jobs {
			old.maybeExpiredAt = min(old.maybeExpiredAt, a.position)
		}
	}
	submission, _, _ := events.SplitMemberID(j.ID)
	isRerun := j.Array != "" && submission != j.Array
	if isRerun {
		var old *job
		earlier := in.byIndex[index]
		if len(earlier) > 0 {
			old = earlier[len(earlier)-1]
		}
		a.replace(old, j)
	}
	j.array = in
	in.jobs = append(in.jobs, j)
	in.byIndex[index] = append(in.byIndex[index], j)
	in.unfinished++
}

func (a *auditor) replace(old, rerun *job) {
	switch {
	case old == nil:
		a.fault(OutOfTurn, rerun.ID, "it is a rerun of a job that was never accepted")
	case old.finishes == 0:
		a.fault(OutOfTurn, rerun.ID, "it is a rerun of %s, which had not ended", old.ID)
	case old.replacedAt != never:
		a.fault(OutOfTurn, rerun.ID, "it is a second rerun of %s", old.ID)
	default:
		old.replacedAt = a.position
		if old.attempts > 0 {
			rerun.metBefore = a.expiredAt
		}
	}
}

// mayHaveExpired reports whether the array had ended by the expiry at a position.
func (in *array) mayHaveExpired(at int) bool {
	return in != nil && in.unfinished == 0 && in.endedAt < at
}

// countLive counts an attempt that takes its bookings, or with sign -1 gives them up.
func (a *auditor) countLive(j *job, sign int) {
	a.live += sign
	a.PeakAttempts = max(a.PeakAttempts, a.live)
	if j.array == nil {
		return
	}
	j.array.live += sign
	limit := j.Spec.Array.Limit
	if sign > 0 && limit > 0 && j.array.live > limit {
		a.fault(PastLimit, j.ID, "%d of its array are placed, and the limit is %d", j.array.live, limit)
	}
}
