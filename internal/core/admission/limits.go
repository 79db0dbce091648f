package admission

import (
	"net/http"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// TooFast is the refusal of a request or a query past its user's rate.
func TooFast(caller state.Caller, limits events.Limits) *events.Refusal {
	return caller.Refuse(events.CodeRateLimit,
		"%s is past limits.requests_per_second, which is %d; send it again in a moment", caller.User,
		limits.RequestsPerSecond)
}

// TooLarge is the refusal of a request or a query for its size.
func TooLarge(caller state.Caller, limits events.Limits) *events.Refusal {
	return caller.Refuse(events.CodeTooLarge,
		"the request is larger than limits.request_size, which is %s; keep large inputs in files", limits.RequestSize)
}

// Unread is a request that is refused for what its headers show. Like any that cannot be read,
// it counts as a submission unless they say otherwise.
func Unread(caller state.Caller, header http.Header) *Request {
	r := &Request{Caller: caller, Type: events.TypeJobSubmit}
	if id := header.Get("Ce-Id"); len(id) <= maxKeyBytes {
		r.ID = percentDecoded(id)
	}
	given := header.Get("Ce-Type")
	if slices.Contains(events.RequestTypes(), given) {
		r.Type = given
	}
	return r
}

// Queued counts the queued jobs of each team and user, with those that a batch adds.
type Queued struct {
	st    *state.State
	added map[owner]load
	total int            // with what the batch adds
	known map[owner]load // in the state; nil while no limit is in reach
}

// owner is a user, or without one the whole team.
type owner struct{ team, user string }

// load is what an owner has queued.
// Members counts those of arrays too, which cost next to nothing until they are placed.
type load struct {
	jobs, members int
	bytes         int64
}

func (l load) plus(other load) load {
	return load{l.jobs + other.jobs, l.members + other.members, l.bytes + other.bytes}
}

func addLoad(to map[owner]load, team, user string, more load) {
	for _, who := range []owner{{team, user}, {team: team}} {
		to[who] = to[who].plus(more)
	}
}

// CountQueued starts the count for a batch.
func CountQueued(st *state.State) *Queued {
	return &Queued{st: st, added: map[owner]load{}, total: st.Queued()}
}

// Add counts what some facts accept, unless that would pass a limit.
func (q *Queued) Add(caller state.Caller, facts []events.Event) *events.Refusal {
	var more load
	for _, fact := range facts {
		if accepted := Acceptance(fact); accepted != nil {
			more = more.plus(load{1, max(1, fact.Members().Len()), accepted.SpecBytes})
		}
	}
	if more.jobs == 0 {
		return nil
	}
	limits := q.st.Policy.Limits
	if q.known == nil &&
		q.total+more.members > min(limits.QueuedPerUser, limits.QueuedPerTeam, limits.MembersPerUser,
			limits.MembersPerTeam) {
		q.known = map[owner]load{}
		for run := range q.st.Classes() {
			addLoad(q.known, run.First().Team, run.First().User,
				load{jobs: len(run.Jobs) + len(run.Blocks), members: run.Len()})
		}
	}
	of := func(who owner) load { return q.known[who].plus(q.added[who]) }
	user, team := of(owner{caller.Team, caller.User}), of(owner{team: caller.Team})
	if q.st.SpecBytesOf(caller.Team, caller.User)+user.bytes+more.bytes > int64(limits.SpecBytesPerUser) {
		return caller.Refuse(events.CodeQueueLimit,
			"the specs of %s's jobs would pass limits.spec_bytes_per_user, which is %s; "+
				"wait for some to end, or cancel them", caller.User, limits.SpecBytesPerUser)
	}
	for _, limit := range []struct {
		who, key         string
		has, more, limit int
	}{
		{caller.User, "queued_per_user", user.jobs, more.jobs, limits.QueuedPerUser},
		{"the team " + caller.Team, "queued_per_team", team.jobs, more.jobs, limits.QueuedPerTeam},
		{caller.User, "members_per_user", user.members, more.members, limits.MembersPerUser},
		{"the team " + caller.Team, "members_per_team", team.members, more.members, limits.MembersPerTeam},
	} {
		if limit.has+limit.more > limit.limit {
			return caller.Refuse(events.CodeQueueLimit,
				"%s has %d jobs queued, this adds %d, and limits.%s is %d; wait for some to start, or cancel them",
				limit.who, limit.has, limit.more, limit.key, limit.limit)
		}
	}
	addLoad(q.added, caller.Team, caller.User, more)
	q.total += more.members
	return nil
}
