package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

// events returns a page of facts. A tail is a run of such pages, each asked for by the
// position at which the last ended, so it resumes on any gateway without a gap.
func (s *Server) events(ctx context.Context, caller state.Caller, q events.EventsQuery) (events.EventsPage, error) {
	return s.TailPage(ctx, caller, q, false)
}

// TailPage returns a page of facts. If folded, an array's fact stands for those of its members.
func (s *Server) TailPage(
	ctx context.Context,
	caller state.Caller,
	q events.EventsQuery,
	folded bool,
) (page events.EventsPage, err error) {
	types, err := view.FactTypes(q.Types)
	since, until, periodErr := view.Period(q.Since, q.Until, time.Now())
	err = cmp.Or(err, periodErr)
	if err != nil {
		return page, caller.Refuse(events.CodeInvalid, "%v", err)
	}
	if err := s.checkFilters(caller, q.Team, q.Node); err != nil {
		return page, err
	}
	if q.After != nil && streams.MayBeCluster(s.Conn) { // another gateway may have been a moment ahead
		s.waitAWhile(ctx, func(st *state.State) bool { return st.LastPosition(st.Sequence) >= *q.After })
	}
	tail := view.Tail{Caller: caller, Team: q.Team, Types: types, Folded: folded}
	oldest, err := s.Log.Oldest(ctx)
	if err != nil {
		return page, err
	}
	var after, head uint64 // sequences, which bound the stored facts to read
	var search eventlog.Search
	s.Log.Read(func(st *state.State) {
		err = tail.Begin(st, q, oldest)
		search = searchOf(st, &tail, q.Node)
		after, head = st.SequenceThrough(tail.After), st.Sequence
	})
	if err == nil && !since.IsZero() && q.After == nil {
		after, err = s.Log.Before(ctx, since, after, head)
	}
	if err == nil && !until.IsZero() {
		head, err = s.Log.Before(ctx, until, after, head)
	} else if err == nil && q.Wait {
		s.waitAWhile(ctx, tail.HasNews)
		head = s.Log.Sequence()
	}
	if err != nil {
		return page, err
	}
	facts, next, err := s.history(ctx, search, after, head)
	if q.Node != "" {
		facts = view.FactsOfNode(s.Log.Read, facts, q.Node)
	}
	s.Log.Read(func(st *state.State) { page = tail.Page(st, facts, next, head) })
	return page, err
}

// searchOf allows every stored fact that a tail may want.
func searchOf(st *state.State, tail *view.Tail, node string) eventlog.Search {
	search := eventlog.Search{Node: node, Subjects: tail.Subjects(st), WithMembers: tail.Job == ""}
	if tail.Team != "" {
		search.Teams = []string{tail.Team}
	} else if !tail.Caller.Admin {
		search.Teams = []string{tail.Caller.Team, events.FleetTeam}
	}
	for name := range tail.Types {
		search.Types = append(search.Types, name)
		if strings.HasPrefix(name, "berth.job.") { // an array's fact stands for those of its members
			search.Types = append(search.Types, events.TypeArrayAccepted, events.TypeArrayChanged)
		}
	}
	return search
}

// history reads the stored facts that a tail may want, and more where the index has yet to get to.
func (s *Server) history(
	ctx context.Context, search eventlog.Search, after, head uint64,
) ([]events.Event, uint64, error) {
	if facts, next, err := s.Index.History(ctx, search, after, head); err != nil || next > after {
		return facts, next, err
	}
	return s.Log.History(ctx, after, head)
}

// checkFilters refuses a team or a node of which no fact could ever come to the caller,
// since an empty answer would hide the slip.
func (s *Server) checkFilters(caller state.Caller, team, node string) (err error) {
	if team != "" && !caller.Sees(team) {
		return caller.Refuse(events.CodeForbidden, "only an admin sees another team, such as %.64q; yours is %s", team,
			caller.Team)
	}
	if team != "" && !events.ValidName(team) {
		return caller.Refuse(events.CodeInvalid, "no team can be called %.64q; berth team list names them", team)
	}
	s.Log.Read(func(st *state.State) {
		if node != "" && st.Node(node) == nil && st.SiteOf(events.Task{Offer: node}) == nil {
			err = caller.Refuse(events.CodeNotFound, "there is no node %.80q; berth nodes lists them", node)
		}
	})
	return err
}
