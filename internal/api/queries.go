// Package api is the one list of berth's queries and routes. The gateway serves it, and the OpenAPI
// and AsyncAPI documents are made from it and from the Go types.
package api

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Query is a question that the gateway answers over NATS and, if it has a path, over HTTP.
type Query struct {
	Name, Summary string
	Method, Path  string
	// Parameters is what the URL may have besides the path's own. With POST, the query is the body.
	Parameters    []Parameter
	Asks, Answers reflect.Type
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

func query[Asks, Answers any](name, route, summary string, parameters ...Parameter) Query {
	method, path, _ := strings.Cut(route, " ")
	return Query{name, summary, method, path, parameters, reflect.TypeFor[Asks](), reflect.TypeFor[Answers]()}
}

func (q Query) hasBody() bool { return q.Method == http.MethodPost }

var (
	nextPage = Parameter{Name: "after", Description: "the next of the page before"}
	wait     = Parameter{Name: "wait", Description: "hold the answer back for a few seconds at most, while there is no news"}
	team     = Parameter{Name: "team", Description: "only this team's"}
	user     = Parameter{Name: "user", Description: "only this user's"}
	since    = Parameter{Name: "since", Description: "a time in RFC 3339, or a duration like 7d for so long ago"}
	until    = Parameter{Name: "until", Description: since.Description}
)

// Events is answered with pages over NATS, and with a stream over HTTP.
var Events = query[events.EventsQuery, events.EventsPage](events.QueryEvents, "GET /v1/events", "Read or follow the facts, without gaps",
	Parameter{Name: "job", Description: "only this job's facts, from its first to its last"}, team,
	Parameter{Name: "node", Description: "only the facts about this node, and about the jobs and reservations that are given it"},
	Parameter{Name: "type", Field: "types", Description: "only these types, like job.placed or node"}, since, until,
	Parameter{Name: "after", Description: "start after this sequence, as with the header Last-Event-ID"},
	Parameter{Name: "last", Description: "start so many facts before the end of the log"},
	Parameter{Name: "follow", Description: "wait for new facts; the default is true, unless until is given"},
)

// Queries lists them all.
var Queries = []Query{
	query[events.JobsQuery, events.JobsPage](events.QueryJobs, "GET /v1/jobs", "List jobs, oldest first",
		Parameter{Name: "all", Description: "also those that have ended"}, Parameter{Name: "tag", Description: "only those with this tag"}, user, team,
		Parameter{Name: "job", Field: "jobs", Description: "only this job, this array or these members, like grid[3-7]; it may repeat"},
		Parameter{Name: "name", Description: "only those of this name"}, Parameter{Name: "state", Field: "states", Description: "only those in these states"},
		Parameter{Name: "node", Description: "only those that run on this node, or that ended there"},
		Parameter{Name: "arrays", Description: "one entry for an array, in place of its members"},
		Parameter{Name: "for", Description: "wait or change: select as that does, among the caller's own unless user or team is given"}, nextPage),
	query[events.JobQuery, events.Job](events.QueryJob, "GET /v1/jobs/{job}", "Get the status of a job, an array or some members", wait,
		Parameter{Name: "tasks_from", Description: "give the tasks of this attempt and earlier ones, where an answer has omitted them"}),
	query[events.JobQuery, events.Plan](events.QueryWhy, "GET /v1/jobs/{job}/why", "Say why a job waits, and when it should start"),
	query[events.OutputQuery, events.OutputPage](events.QueryOutput, "GET /v1/jobs/{job}/output", "Read a page of a job's output",
		Parameter{Name: "attempt", Description: "the default is the newest"}, Parameter{Name: "rank", Description: "only this worker's"}, nextPage, wait),
	query[events.JobSpec, events.Plan](events.QueryPlan, "POST /v1/plan", "Say whether a job would fit, where, when and at what price"),
	query[events.NodesQuery, events.NodesPage](events.QueryNodes, "GET /v1/nodes", "List the nodes and their GPUs", nextPage),
	query[struct{}, []events.OfferStatus](events.QueryOffers, "GET /v1/offers", "List the machines that can be had on request"),
	query[events.ReservationsQuery, events.ReservationsPage](events.QueryReservations, "GET /v1/reservations", "List reservations",
		Parameter{Name: "all", Description: "also those that are over"}, nextPage),
	query[events.ReservationQuery, events.Reservation](events.QueryReservation, "GET /v1/reservations/{reservation...}", "Get a reservation"),
	query[events.ReservationPlanQuery, events.Reservation](events.QueryReservationPlan, "POST /v1/reservations/plan", "Try a booking, an extension or a release, and change nothing"),
	query[events.UsageQuery, events.Usage](events.QueryUsage, "GET /v1/usage", "Sum up GPU-hours and cost, and list the GPUs that are held but idle",
		since, until, team, user,
		Parameter{Name: "by", Description: "any of team, user, model and backend; the default is the first three"},
		Parameter{Name: "step", Description: "hour, day or week: split the rows by time too"},
		Parameter{Name: "idle_for", Description: "how long a GPU must have been idle to be listed; the default is 10m"}),
	query[struct{}, []events.TeamStatus](events.QueryTeams, "GET /v1/teams", "List the teams, their limits and their shares"),
	query[struct{}, []events.Secret](events.QuerySecrets, "GET /v1/secrets", "List the names of the secrets that the caller's jobs can use"),
	query[struct{}, []events.Account](events.QueryAccounts, "GET /v1/accounts", "List the users and agents, for an admin"),
	query[events.AccountChange, events.AccountChanged](events.QueryAccountChange, "", "Add, change or remove a user or an agent"),
	query[events.Token, events.Token](events.QueryPass, "", "Get a pass that signs a browser in to the dashboard"),
	Events,
}
