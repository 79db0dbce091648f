package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/berth/berth/internal/api"
	"github.com/berth/berth/internal/dashboard"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/throttle"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

// However fast the log grows, a page is told no more often than pulseGap. It hears at
// least every pulseQuiet, by which it tells a quiet stack from a dead connection.
const (
	pulseGap   = 250 * time.Millisecond
	pulseQuiet = 10 * time.Second
)

// addDashboard serves the page, and the answers that are its own and promised to nobody else.
func (g *gateway) addDashboard(mux *http.ServeMux) {
	dashboard.Register(mux)
	mux.Handle("POST /dashboard/pass", g.anonymous(g.redeemPass))
	mux.Handle("GET /dashboard/pulse", g.authenticated(g.streamPulses))
	mux.Handle("GET /dashboard/events", g.authenticated(g.streamFolded))
	mux.Handle("POST "+downloadsPath, g.authenticated(g.offerDownload))
	mux.HandleFunc("GET "+downloadsPath, g.serveDownload)
	for path, answer := range map[string]pageAnswer{
		"fleet": g.fleetMap, "nodes/{node}": g.nodePage, "jobs": g.jobList, "queue": g.queueList,
		"jobs/{job}": g.jobDetail, "jobs/{job}/tail": g.outputTail,
	} {
		mux.Handle("GET /dashboard/"+path, gzhttp.GzipHandler(g.authenticated(g.answerPage(answer))))
	}
}

type pageAnswer func(*http.Request, state.Caller) (any, error)

func (g *gateway) answerPage(answer pageAnswer) handler {
	return func(w http.ResponseWriter, r *http.Request, caller state.Caller) {
		endTurn := throttle.TakeTurn(r.Context())
		var result any
		err := g.Log.CatchUp(r.Context())
		if err == nil {
			result, err = answer(r, caller)
		}
		endTurn()
		w.Header().Set("Cache-Control", "no-store")
		if err != nil {
			writeRefusal(w, api.AsRefusal(caller, err))
		} else {
			writeJSON(w, http.StatusOK, result)
		}
	}
}

func (g *gateway) fleetMap(_ *http.Request, caller state.Caller) (fleet any, _ error) {
	g.Log.Query(func(st *state.State) { fleet = view.MapOfFleet(st, caller, g.Loads.Of, time.Now()) })
	return fleet, nil
}

func (g *gateway) nodePage(r *http.Request, caller state.Caller) (page any, err error) {
	g.Log.Query(func(st *state.State) {
		page, err = view.PageOfNode(st, caller, r.PathValue("node"), g.Loads.Of, time.Now())
	})
	return page, err
}

func (g *gateway) jobList(r *http.Request, caller state.Caller) (any, error) {
	filter, err := jobFilterOf(caller, r.URL.Query())
	if err != nil {
		return nil, err
	}
	return view.ListJobs(g.Log.Read, caller, filter), nil
}

func (g *gateway) queueList(r *http.Request, caller state.Caller) (any, error) {
	filter, err := jobFilterOf(caller, r.URL.Query())
	if err != nil {
		return nil, err
	}
	return view.ListQueue(g.Log.Read, caller, filter, time.Now().UTC()), nil
}

func (g *gateway) jobDetail(r *http.Request, caller state.Caller) (any, error) {
	filter, err := jobFilterOf(caller, r.URL.Query())
	if err != nil {
		return nil, err
	}
	detail, err := view.DetailOfJob(g.Log.Read, caller, r.PathValue("job"), filter)
	view.FitTasks(&detail.Job, 0, eventlog.LargestGang(g.Conn)/2)
	return detail, err
}

func jobFilterOf(caller state.Caller, query url.Values) (view.JobFilter, error) {
	const longestSearch = 200
	filter := view.JobFilter{
		Search: query.Get("q"),
		Team:   query.Get("team"),
		User:   query.Get("user"),
		State:  events.State(query.Get("state")),
		Like:   query.Get("like"),
	}
	offset, err := strconv.ParseUint(cmp.Or(query.Get("offset"), "0"), 10, 31)
	filter.Offset = int(offset)
	switch {
	case err != nil:
		return filter, caller.Refuse(events.CodeInvalid, "the parameter offset cannot be %.40q", query.Get("offset"))
	case len(filter.Search) > longestSearch:
		return filter, caller.Refuse(events.CodeInvalid, "a search can have at most %d bytes", longestSearch)
	}
	return filter, nil
}

// streamFolded is the public tail, with one fact for an array in place of one for each of a million members.
func (g *gateway) streamFolded(w http.ResponseWriter, r *http.Request, caller state.Caller) {
	g.streamTail(w, r, caller, true)
}

// streamPulses says as server-sent events that something has changed, and leaves it to the page to ask what.
func (g *gateway) streamPulses(w http.ResponseWriter, r *http.Request, caller state.Caller) {
	startStream(w, "text/event-stream")
	for ctx := r.Context(); ctx.Err() == nil; {
		// A gateway that is cut off from the log must not look live.
		if err := g.Log.CatchUp(ctx); err != nil {
			return
		}
		var pulse view.Pulse
		g.Log.Read(func(st *state.State) { pulse = view.PulseOf(st, caller, time.Now().UTC()) })
		data, err := json.Marshal(pulse)
		if err == nil {
			_, err = fmt.Fprintf(w, "data: %s\n\n", data)
		}
		if err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-time.After(pulseGap):
		case <-ctx.Done():
		}
		quiet, cancel := context.WithTimeout(ctx, pulseQuiet)
		_ = g.Log.WaitFor(quiet, pulse.Sequence+1) // either way, the page is told how things stand
		cancel()
	}
}
