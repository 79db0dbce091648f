package api

import (
	"context"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func (s *Server) nodes(_ context.Context, caller state.Caller, q events.NodesQuery) (page events.NodesPage, _ error) {
	s.Log.Query(func(st *state.State) { page = view.Nodes(st, caller, q, s.Loads.Of, time.Now()) })
	return page, nil
}

func (s *Server) offers(context.Context, state.Caller, struct{}) (offers []events.OfferStatus, _ error) {
	s.Log.Read(func(st *state.State) { offers = view.Offers(st, time.Now()) })
	return offers, nil
}

func (s *Server) teams(_ context.Context, caller state.Caller, _ struct{}) (teams []events.TeamStatus, _ error) {
	s.Log.Query(func(st *state.State) { teams = view.Teams(st, caller, time.Now()) })
	return teams, nil
}

func (s *Server) usage(_ context.Context, caller state.Caller, q events.UsageQuery) (usage events.Usage, err error) {
	if err := s.checkFilters(caller, q.Team, ""); err != nil {
		return usage, err
	}
	s.Log.Query(func(st *state.State) { usage, err = view.Usage(st, caller, q, s.Loads.Of, time.Now().UTC()) })
	if err != nil {
		return usage, caller.Refuse(events.CodeInvalid, "%v", err)
	}
	return usage, nil
}
