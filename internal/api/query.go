package api

import (
	"context"
	"net/http"
	"reflect"
	"strings"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Query is a question that the gateway answers over NATS and, if it has a path, over HTTP.
type Query struct {
	Name, Summary string
	Method, Path  string
	// Parameters is what the URL may have besides the path's own. With POST, the query is the body.
	Parameters    []Parameter
	Asks, Answers reflect.Type

	answer func(*Server, context.Context, state.Caller, []byte) (any, error)
}

// Parameter is a field of a query's JSON, as a URL gives it.
type Parameter struct {
	Name, Description string
	Field             string // if that is not Name
}

// Tail is what GET /v1/events asks for.
type Tail struct {
	events.EventsQuery
	Follow bool `json:"follow"`
}

// Pattern is the query's route, for a ServeMux.
func (q Query) Pattern() string { return q.Method + " " + q.Path }

func (q Query) hasBody() bool { return q.Method == http.MethodPost }

// query declares a query. Its types are those of its handler, and its route is like "GET /v1/jobs", or empty.
func query[Asks, Answers any](
	name, route, summary string,
	handle func(*Server, context.Context, state.Caller, Asks) (Answers, error),
	parameters ...Parameter,
) Query {
	q := Query{Name: name, Summary: summary, Parameters: parameters}
	q.Method, q.Path, _ = strings.Cut(route, " ")
	q.Asks, q.Answers = reflect.TypeFor[Asks](), reflect.TypeFor[Answers]()
	q.answer = func(s *Server, ctx context.Context, caller state.Caller, data []byte) (any, error) {
		var asks Asks
		if refusal := decode(caller, data, &asks, q.hasBody()); refusal != nil {
			return nil, refusal
		}
		return handle(s, ctx, caller, asks)
	}
	return q
}

// decode reads a query. One that tries a request out is read as strictly as that request would be.
func decode(caller state.Caller, data []byte, into any, strictly bool) *events.Refusal {
	if job, isJob := into.(*events.JobSpec); isJob {
		var err error
		*job, err = jobspec.DecodeJob(data)
		if err != nil {
			return admission.Refuse(caller, events.CodeInvalidSpec, err)
		}
	} else if strictly {
		if err := document.DecodeData(data, into); err != nil {
			return admission.Refuse(caller, events.CodeInvalid, err)
		}
	} else if len(data) > 0 {
		if err := json.Unmarshal(data, into); err != nil {
			return caller.Refuse(events.CodeInvalid, "the query cannot be read: %v", err)
		}
	}
	return nil
}
