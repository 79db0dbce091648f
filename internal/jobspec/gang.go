package jobspec

import (
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

func checkGang(ps *document.Problems, job *events.JobSpec) {
	runnable := !job.Command.IsZero() || job.Image != ""
	checkNodes(ps, "nodes", job.Nodes)
	checkResources(ps, "resources", job.Resources)
	checkReducers(ps, job)
	if len(job.Pools) == 0 {
		if !runnable {
			ps.Add("", "there is nothing to run; give a command (on the command line, after --) or an image")
		}
		return
	}
	if job.Nodes != nil {
		ps.Add("nodes", "pools replaces nodes; give each pool its own")
	}
	if !isZero(job.Resources) {
		ps.Add("resources", "pools replaces resources; give each pool its own")
	}
	checkPools(ps, job, runnable)
}

// checkPools checks an explicit list of pools. Runnable says that the job itself has a command or an image.
func checkPools(ps *document.Problems, job *events.JobSpec, runnable bool) {
	names := map[string]bool{}
	if hasReducers(job) {
		names[string(events.Reducer)] = true
	}
	pools := len(job.Pools) + len(names)
	if pools > maxPools {
		ps.Add("pools", "%d pools are too many; give at most %d, counting reducers", pools, maxPools)
	}
	hasWorkers := false
	rolesKnown := true
	for i, pool := range job.Pools {
		field := document.Element("pools", i)
		name, role := poolIdentity(pool)
		hasWorkers = hasWorkers || role == events.Worker
		if !slices.Contains([]events.Role{events.Worker, events.Reducer, events.Evaluator}, role) {
			ps.Add(document.Child(field, "role"),
				"%q is not known; write worker, reducer or evaluator (the chief is the first worker)", role)
			rolesKnown = false
		} else if !ValidNodeName(name) {
			ps.Add(document.Child(field, "name"), "%q cannot name a pool; use letters, digits, ., _ and -", name)
		} else if names[name] {
			ps.Add(document.Child(field, "name"), "two pools are called %s; give each a name of its own", name)
		}
		names[name] = true
		if !runnable && pool.Command.IsZero() && pool.Image == "" {
			ps.Add(field, "there is nothing to run; give the pool or the job a command or an image")
		}
		checkNodes(ps, document.Child(field, "nodes"), pool.Nodes)
		checkResources(ps, document.Child(field, "resources"), pool.Resources)
		checkImage(ps, document.Child(field, "image"), pool.Image)
		checkCommand(ps, document.Child(field, "command"), pool.Command)
		checkEnv(ps, document.Child(field, "env"), pool.Env)
	}
	if !hasWorkers && rolesKnown {
		ps.Add("pools", "no pool has the role worker; add one")
	}
}

func checkNodes(ps *document.Problems, field string, nodes *int) {
	if nodes != nil && *nodes < 1 {
		ps.Add(field, "%d is too few; give 1 or more", *nodes)
	}
}

func checkReducers(ps *document.Problems, job *events.JobSpec) {
	reducers := job.Reducers
	described := !reducers.Command.IsZero() || reducers.Image != "" || !isZero(reducers.Resources)
	if reducers.Count < 0 || (reducers.Count == 0 && described) {
		ps.Add("reducers.count", "reducers need a count; give 1 or more, or remove them")
	}
	checkResources(ps, "reducers.resources", reducers.Resources)
	checkImage(ps, "reducers.image", reducers.Image)
	checkCommand(ps, "reducers.command", reducers.Command)
}

func checkProcesses(ps *document.Problems, job *events.JobSpec) {
	if job.Processes == 0 {
		return
	}
	if job.Processes != events.PerGPU {
		CheckRange(ps, "processes", int(job.Processes), 1, maxProcesses)
	}
	for _, pool := range Normalize(*job).Pools {
		if pool.Role != events.Worker {
			continue
		}
		if pool.Command.IsZero() && pool.Image != "" {
			ps.Add("processes", "an image's own command can be started only once; give the pool %s a command",
				pool.Name)
			return
		}
		for _, name := range []string{"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NPROC_PER_NODE"} {
			if job.Env[name]+pool.Env[name] != "" {
				ps.Add("processes", "this sets %s, and so does env; keep one", name)
				return
			}
		}
	}
}
