// Package speed times what users call, through each interface, on a small stack and on a large one. The benchmark
// needs the tag speed. Without it, the tests check that it lacks no call.
package speed

import (
	"net/http"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// The words in capitals stand for jobs of the stack. Several commands in one entry undo or need each other, and are
// timed together; PRINTED is what the one before has printed, and AWAIT stops the clock until RUNNING runs.

// These calls find the fleet full.
var (
	membersCommands = []string{
		"version", "env", "dashboard", "ssh-config", "schema", "gpu identify H100", "convert job.sh",
		"render kubernetes --image busybox -- true", "render lepton --image busybox --gpu H100 -- true",
		"render vertex --image busybox --gpu H100:8 -- true",
		"status PLACED", "status QUEUED", "status ENDED", "status ARRAY", "why QUEUED", "why ARRAY",
		"plan --gpu 8 -- true", "jobs", "jobs --all", "jobs --name run-5", "jobs --node h100-1", "logs PLACED",
		"submit --gpu 8 -- true", "submit --array 0-999 --gpu 8 -- true", "submit --gpu 8 -- true; cancel PRINTED",
		"pause QUEUED; resume QUEUED", "update QUEUED --time 2h",
		"gpus", "gpus --free", "nodes", "offers", "team list", "team show team-0", "channel list",
		"secret list", "secret set TOKEN; secret remove TOKEN", "usage", "usage --by job", "usage --by tag",
		"reserve list", "reserve show booked", "reserve extend booked --for 1m",
		"reserve create more --nodes 2 --start +21d --for 1h; reserve release more",
		"events", "events --job PLACED", "events --job ENDED", "events --job ARRAY --type placed",
		"events --node h100-1", "events --type gpu", "events --type reservation.granted",
		"slurm squeue -j NUMBER", "slurm squeue -n run-5", "slurm squeue -w h100-1", "slurm squeue",
		"slurm sacct -j NUMBER", "slurm sinfo", "slurm scontrol show job NUMBER", "slurm scontrol show node h100-1",
		"slurm sbatch --gpus=8 --wrap true", "slurm sbatch --parsable job.sh; slurm scancel PRINTED",
	}
	adminsCommands = []string{
		"usage --by job", "user list",
		"user add guest --team team-1; user set guest --team team-2; user rotate guest; user remove guest",
		"team set team-1 --weight 2", "team set guests --quota H100=1; team remove guests",
		"node drain h100-2; node resume h100-2", "gpu quarantine h100-2 0; gpu clear h100-2 0",
		"node drain h100-3 --at +2d --for 1h; node resume --upcoming h100-3",
	}
	// A route with a body is a POST.
	membersRoutes = []string{
		"/v1/jobs", "/v1/jobs?name=run-5", "/v1/jobs/QUEUED", "/v1/jobs/QUEUED/why", "/v1/plan " + wholeNode,
		"/v1/nodes", "/v1/nodes?free", "/v1/nodes?brief", "/v1/offers", "/v1/teams", "/v1/usage", "/v1/slurm",
		"/v1/channels", "/v1/secrets", "/v1/reservations", "/v1/reservations/booked", "/v1/reservations/plan " + release,
		"/v1/events?follow=false&last=100", "/v1/events?follow=false&job=PLACED",
		"/dashboard/fleet", "/dashboard/queue", "/dashboard/jobs", "/dashboard/jobs/QUEUED", "/dashboard/nodes/h100-1",
	}
	adminsRoutes   = []string{"/v1/accounts"}
	membersQueries = []string{
		`job {"job":"QUEUED"}`, `why {"job":"QUEUED"}`, `plan ` + wholeNode, `jobs {}`, `job-table {}`, `nodes {}`,
		`offers {}`, `teams {}`, `usage {}`, `slurm {}`, `channels {}`, `secrets {}`, `events {"last":100}`,
		`reservations {}`, `reservation {"reservation":"booked"}`, `reservation-plan ` + release,
	}
	adminsQueries = []string{`accounts {}`}
	inPython      = []string{
		`client.submit("true", gpu=8)`, `client.submit("true", gpu=8).cancel()`, `client.job("QUEUED").status()`,
		`client.sweep("true", {"seed": range(100)}, gpu=8)`, `list(client.events(follow=False, job="PLACED"))`,
	}
)

const wholeNode, release = `{"command":"true","resources":{"gpu":8}}`, `{"release":{"id":"booked"}}`

// These calls find a launcher, the fleet empty and the queue paused.
var (
	launchedCommands = []string{
		"plan --gpu 8 -- true", "run --gpu 1 -- true", "run --files code -- true", "submit -- true; wait PRINTED",
		"run --name again -- true; rerun again; wait PRINTED", "run --name kept --outputs out -- touch out; discard kept",
		"logs RUNNING", "logs DONE", "logs DONE --tail 40", "exec RUNNING -- true", "signal RUNNING USR1",
		"cp loop.sh RUNNING:copy.sh", "cp RUNNING:loop.sh copy.sh", "cp DONE:result fetched",
		"requeue RUNNING; AWAIT", "slurm srun true", "slurm salloc true",
		"node drain h100-4; node remove h100-4; node resume h100-4",
	}
	launchedRoutes   = []string{"/v1/jobs/DONE/output", "/v1/jobs/DONE/outputs", "/dashboard/jobs/DONE/tail?attempt=1&rank=0"}
	launchedQueries  = []string{`output {"job":"DONE"}`, `outputs {"job":"DONE"}`}
	launchedInPython = []string{
		`client.submit("true").wait()`, `client.job("DONE").logs()`, `client.job("DONE").download("fetched-by-python")`,
	}
)

// sentBy names a timed command for each request, and for each query that is only a step of one.
var sentBy = map[string]string{
	events.TypeJobSubmit: "submit", events.TypeJobCancel: "cancel", events.TypeJobUpdate: "update",
	events.TypeJobPause: "pause", events.TypeJobResume: "resume", events.TypeJobRequeue: "requeue",
	events.TypeJobSignal: "signal", events.TypeJobRerun: "rerun",
	events.TypeReservationCreate: "reserve create", events.TypeReservationExtend: "reserve extend",
	events.TypeReservationRelease: "reserve release",
	events.TypeSecretSet:          "secret set", events.TypeSecretRemove: "secret remove",
	events.TypeNodeDrain: "node drain", events.TypeNodeResume: "node resume", events.TypeNodeRemove: "node remove",
	events.TypeGPUQuarantine: "gpu quarantine", events.TypeGPUClear: "gpu clear",
	events.TypeTeamSet: "team set", events.TypeTeamRemove: "team remove",

	events.QueryMissingPieces: "run --files", events.QueryPutPiece: "run --files", events.QuerySnapshot: "run --files",
	events.QueryOutputPiece: "cp DONE:result", events.QueryDiscardOutputs: "discard", events.QuerySession: "exec",
	events.QueryAccountChange: "user add", events.QueryPass: "dashboard",
}

// untimed has the commands that are left out, by the reason.
var untimed = map[string][]string{
	"it runs until it is stopped":     {"up", "serve", "agent", "doorkeeper", "slurm node"},
	"it holds open what exec opens":   {"attach", "forward", "ssh-proxy"},
	"it sets a stack or a machine up": {"init", "login", "doctor", "health", "slurm install", "user recover"},
	"it copies a whole stack":         {"backup", "restore"},
	"it needs a receiver of notices":  {"channel secret", "channel test"},
	"it is a measurement of its own":  {"bench", "sim"},
}

func splitRoute(route string) (method, path, body string) {
	path, body, _ = strings.Cut(route, " ")
	if body != "" {
		return http.MethodPost, path, body
	}
	return http.MethodGet, path, ""
}
