// Package api declares each query once, with its types and its handler. Dispatch, the HTTP routes,
// and the OpenAPI and AsyncAPI documents all derive from that list, and from the list of requests
// in core/admission. Read queries.go first.
package api

import (
	"github.com/berth/berth/pkg/events"
)

var (
	nextPage = Parameter{Name: "after", Description: "the next of the page before"}
	wait     = Parameter{
		Name:        "wait",
		Description: "hold the answer back for a few seconds at most, while there is no news",
	}
	team  = Parameter{Name: "team", Description: "only this team's"}
	user  = Parameter{Name: "user", Description: "only this user's"}
	since = Parameter{Name: "since", Description: "a time in RFC 3339, or a duration like 7d for so long ago"}
	until = Parameter{Name: "until", Description: since.Description}
)

// Queries lists them all.
var Queries = []Query{
	query(events.QueryJobs, "GET /v1/jobs", "List jobs, oldest first", (*Server).jobs,
		Parameter{Name: "all", Description: "also those that have ended"},
		Parameter{Name: "tag", Description: "only those with this tag"},
		user, team,
		Parameter{Name: "job", Field: "jobs",
			Description: "only this job, this array or these members, like grid[3-7]; it may repeat"},
		Parameter{Name: "name", Description: "only those of this name"},
		Parameter{Name: "state", Field: "states", Description: "only those in these states"},
		Parameter{Name: "node", Description: "only those that run on this node, or that ended there"},
		Parameter{Name: "arrays", Description: "one entry for an array, in place of its members"},
		Parameter{Name: "brief", Description: "leave the commands out of the specs"},
		Parameter{Name: "for",
			Description: "wait or change: select as that does, among the caller's own unless user or team is given"},
		nextPage),
	query(events.QueryJob, "GET /v1/jobs/{job}", "Get the status of a job, an array or some members", (*Server).job,
		wait,
		Parameter{Name: "tasks_from",
			Description: "give the tasks of this attempt and earlier ones, where an answer has omitted them"}),
	query(events.QueryWhy, "GET /v1/jobs/{job}/why", "Say why a job waits, and when it should start", (*Server).why),
	query(events.QueryOutput, "GET /v1/jobs/{job}/output", "Read a page of a job's output", (*Server).maskedOutput,
		Parameter{Name: "attempt", Description: "the default is the newest"},
		Parameter{Name: "rank", Description: "only this worker's"},
		Parameter{Name: "tail", Description: "in place of after: begin with the last so many lines"},
		nextPage, wait),
	query(events.QueryOutputs, "GET /v1/jobs/{job}/outputs", "List a job's stored outputs", (*Server).outputs),
	query(events.QueryOutputPiece, "GET /v1/jobs/{job}/outputs/piece", "Read a piece of a job's outputs",
		(*Server).outputPiece,
		Parameter{Name: "sha256", Description: "as a manifest has it"},
		Parameter{Name: "size", Description: "as a manifest has it"}),
	query(events.QueryDiscardOutputs, "POST /v1/files/discard",
		"Delete the stored outputs of a job that has ended", (*Server).discardOutputs),
	query(events.QueryMissingPieces, "POST /v1/files/missing",
		"Say which pieces of a job's files have yet to be sent", (*Server).missingPieces),
	PutPiece,
	query(events.QuerySnapshot, "POST /v1/files/snapshots",
		"Make a snapshot of files that have been sent", (*Server).snapshot),
	query(events.QueryPlan, "POST /v1/plan",
		"Say whether a job would fit, where, when and at what price", (*Server).plan),
	query(events.QueryNodes, "GET /v1/nodes", "List the nodes and their GPUs", (*Server).nodes, nextPage,
		Parameter{Name: "name", Field: "names", Description: "only this node; it may repeat"},
		Parameter{Name: "free", Description: "leave out the nodes that are known to have no free GPU"},
		Parameter{Name: "brief", Description: "a row for each node, and once what nodes have in common"}),
	query(events.QueryOffers, "GET /v1/offers", "List the machines that can be had on request", (*Server).offers),
	query(events.QueryReservations, "GET /v1/reservations", "List reservations", (*Server).reservations,
		Parameter{Name: "all", Description: "also those that are over"},
		nextPage),
	query(events.QueryReservation, "GET /v1/reservations/{reservation...}",
		"Get a reservation", (*Server).reservation),
	query(events.QueryReservationPlan, "POST /v1/reservations/plan",
		"Try a booking, an extension or a release, and change nothing", (*Server).planReservation),
	query(events.QueryUsage, "GET /v1/usage", "Sum up GPU-hours and cost, and list the GPUs that are held but idle",
		(*Server).usage, since, until, team, user,
		Parameter{Name: "by", Description: "team, user, model, backend, job or tag; the default is the first three"},
		Parameter{Name: "zone", Description: "like Europe/Paris: days and weeks follow its changes of clocks"},
		Parameter{Name: "step", Description: "hour, day or week: split the rows by time too"}, Parameter{
			Name:        "idle_for",
			Description: "how long a GPU must have been idle to be listed; the default is 10m",
		}),
	query(events.QueryTeams, "GET /v1/teams", "List the teams, their limits and their shares", (*Server).teams),
	query(events.QueryJobTable, "", "List jobs by columns, with little of each", (*Server).jobTable),
	query(events.QuerySlurm, "GET /v1/slurm", "Get what the names in sbatch scripts stand for", (*Server).slurm),
	query(events.QueryChannels, "GET /v1/channels", "List the channels that notices can go to", (*Server).channels),
	query(events.QuerySecrets, "GET /v1/secrets",
		"List the names of the secrets that the caller's jobs can use", (*Server).secrets),
	query(events.QueryAccounts, "GET /v1/accounts", "List the users and agents, for an admin", (*Server).accounts,
		Parameter{Name: "skip", Description: "leave out the first so many"},
		Parameter{Name: "limit", Description: "give at most so many"}),
	query(events.QueryAccountChange, "", "Add, change or remove a user or an agent", (*Server).changeAccount),
	query(events.QueryPass, "", "Get a pass that signs a browser in to the dashboard", (*Server).pass),
	query(events.QuerySession, "", "Open a stream to a running task, for SSH", (*Server).session),
	Events,
}

// Events is answered with pages over NATS, and with a stream over HTTP.
var Events = query(events.QueryEvents, "GET /v1/events", "Read or follow the facts, without gaps", (*Server).events,
	Parameter{Name: "job", Description: "only this job's facts, from its first to its last"},
	team,
	Parameter{Name: "node",
		Description: "only the facts about this node, and about the jobs and reservations that are given it"},
	Parameter{Name: "type", Field: "types", Description: "only these types, like job.placed or node"},
	since, until,
	Parameter{Name: "after", Description: "start after this sequence, as with the header Last-Event-ID"},
	Parameter{Name: "last", Description: "start so many facts before the end of the log"},
	Parameter{Name: "follow", Description: "wait for new facts; the default is true, unless until is given"},
)
