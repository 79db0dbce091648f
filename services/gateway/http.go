package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/decide/admit"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// A request waits this long for intake, which may be restarting.
const (
	forwardTimeout = 10 * time.Second
	forwardTry     = 3 * time.Second
	forwardPause   = 100 * time.Millisecond
)

func (g *gateway) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"POST /v1/events":           g.forward,
		"GET /v1/events":            g.streamEvents,
		"GET /v1/jobs":              g.query(events.QueryJobs, "all", "tag", "user", "after"),
		"GET /v1/jobs/{job}":        g.query(events.QueryJob, "wait"),
		"GET /v1/jobs/{job}/why":    g.query(events.QueryWhy),
		"GET /v1/jobs/{job}/output": g.query(events.QueryOutput, "attempt", "rank", "after", "wait"),
		"POST /v1/plan":             g.query(events.QueryPlan),
		"GET /v1/nodes":             g.query(events.QueryNodes, "after"),
		"GET /v1/offers":            g.query(events.QueryOffers),
		"GET /v1/teams":             g.query(events.QueryTeams),
		"GET /v1/accounts":          g.query(events.QueryAccounts),
		"GET /v1/secrets":           g.query(events.QuerySecrets),

		"GET /v1/reservations":                  g.query(events.QueryReservations, "all", "after"),
		"GET /v1/reservations/{reservation...}": g.query(events.QueryReservation),
		"POST /v1/reservations/plan":            g.query(events.QueryReservationPlan),
	} {
		mux.Handle(pattern, g.authenticated(handle))
	}
	g.addDashboard(mux)
	return mux
}

// query serves a query whose fields are the path's job and the named URL parameters, or the body.
func (g *gateway) query(name string, parameters ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, caller state.Caller) {
		data, err := queryOf(r, name, parameters)
		if r.Method == http.MethodPost {
			data, err = io.ReadAll(http.MaxBytesReader(w, r.Body, int64(g.limits().RequestSize)))
		}
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			writeRefusal(w, admit.TooLarge(caller, g.limits()))
		} else if err != nil {
			writeRefusal(w, caller.Refuse(events.CodeInvalid, "%v", err))
		} else if reply := g.answer(r.Context(), caller, name, data); reply.Error != nil {
			writeRefusal(w, reply.Error)
		} else {
			writeJSON(w, http.StatusOK, reply.Result)
		}
	}
}

// queryOf turns URL parameters into a query's JSON.
func queryOf(r *http.Request, query string, allowed []string) ([]byte, error) {
	fields := map[string]any{"job": r.PathValue("job"), "reservation": r.PathValue("reservation")}
	// URL.Query would drop what it cannot read, and with it a filter.
	parameters, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters cannot be read: " + err.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		switch text := parameters.Get(name); {
		case !slices.Contains(allowed, name):
			return nil, errors.New("the parameter " + strconv.Quote(name) + " is not known here; the known ones are: " + strings.Join(allowed, ", "))
		case name == "job" && text == "":
			return nil, errors.New("the parameter job is empty; leave it out for the facts of every job")
		case name == "job", name == "tag", name == "user", query == events.QueryNodes:
			fields[name] = text
		case name == "all", name == "wait", name == "follow":
			fields[name], err = strconv.ParseBool(cmp.Or(text, "true"))
		default:
			fields[name], err = strconv.ParseUint(text, 10, 63)
		}
		if err != nil {
			return nil, errors.New("the parameter " + name + " cannot be " + strconv.Quote(parameters.Get(name)))
		}
	}
	return json.Marshal(fields)
}

// forward hands a request to intake as it is, so that one piece of code judges it however
// it came. Only the headers of the CloudEvents binding go along.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, caller state.Caller) {
	// One byte over the limit is enough for intake to refuse it.
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(g.limits().RequestSize)+1))
	if err != nil {
		writeRefusal(w, caller.Refuse(events.CodeInvalid, "the request's body cannot be read: %v", err))
		return
	}
	message := &nats.Msg{Subject: events.RequestSubject(caller.Team, caller.User), Header: nats.Header{}, Data: body}
	for key := range r.Header {
		if strings.HasPrefix(key, "Ce-") || key == "Content-Type" || key == "Traceparent" {
			message.Header.Set(key, r.Header.Get(key))
		}
	}
	reply, err := g.askIntake(r.Context(), message)
	var verdict events.Event
	if err == nil {
		err = verdict.UnmarshalJSON(reply.Data)
	}
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		writeRefusal(w, caller.Refuse(events.CodeTooLarge, "the request is larger than the NATS server's max_payload"))
	case err != nil:
		w.Header().Set("Retry-After", "1")
		writeRefusal(w, caller.Refuse(events.CodeUnavailable, "intake, or for a reservation the matcher, does not answer (%v); send the same event again", err))
	default:
		status := http.StatusOK
		if refusal := verdict.Refusal(); refusal != nil {
			status = statusOf(refusal.Reason.Code)
			adviseRetry(w, refusal)
		}
		w.Header().Set("Content-Type", events.ContentType)
		w.WriteHeader(status)
		_, _ = w.Write(append(reply.Data, '\n')) // if the caller has gone, it asks again
	}
}

func (g *gateway) askIntake(ctx context.Context, message *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	for {
		try, cancelTry := context.WithTimeout(ctx, forwardTry)
		reply, err := g.Conn.RequestMsgWithContext(try, message)
		cancelTry()
		if !errors.Is(err, nats.ErrNoResponders) && !errors.Is(err, context.DeadlineExceeded) {
			return reply, err
		}
		select {
		case <-time.After(forwardPause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func statusOf(code events.Code) int {
	switch code {
	case events.CodeForbidden:
		return http.StatusForbidden
	case events.CodeNotFound:
		return http.StatusNotFound
	case events.CodeKeyConflict, events.CodeAlreadyEnded, events.CodeInUse, events.CodeConflict, events.CodeQuota:
		return http.StatusConflict
	case events.CodeRateLimit, events.CodeQueueLimit:
		return http.StatusTooManyRequests
	case events.CodeTrimmed:
		return http.StatusGone
	case events.CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case events.CodeNeverFits, events.CodeUnsupported, events.CodeUnknownSecret, events.CodeUnknownJob, events.CodeTeamLimit, events.CodeBadReservation:
		return http.StatusUnprocessableEntity
	case events.CodeStorageFull:
		return http.StatusInsufficientStorage
	case events.CodeUnavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

func adviseRetry(w http.ResponseWriter, refusal *events.Refusal) {
	if refusal.Reason.Code == events.CodeRateLimit {
		w.Header().Set("Retry-After", "1")
	}
}

func writeRefusal(w http.ResponseWriter, refusal *events.Refusal) {
	adviseRetry(w, refusal)
	writeJSON(w, statusOf(refusal.Reason.Code), events.QueryReply{Error: refusal})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the caller has gone
}
