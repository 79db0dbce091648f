package jobspec

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

const maxSweepVariables = 64

func checkArray(ps *document.Problems, job *events.JobSpec) {
	before := len(*ps)
	checkSweep(ps, job)
	array := job.Array
	switch {
	case array == nil || len(*ps) > before:
	case array.Range == "" && len(job.Sweep) > 0:
		ps.Add("array", "a sweep is a whole array, and this makes it one member; write a limit like %%10, or remove it")
	case array.Range == "":
		checkNonEmpty(ps, "array.name", array.Name)
		CheckRange(ps, "array.index", array.Index, 0, math.MaxInt32)
		CheckRange(ps, "array.limit", array.Limit, 0, math.MaxInt32)
	case len(array.Range) > MaxArgumentBytes:
		ps.Add("array", "this is %d bytes long; shorten it to %d with ranges, or split the array",
			len(array.Range), MaxArgumentBytes)
	default:
		if _, _, err := job.Members(); err != nil {
			ps.Add("array", "%v", err)
		}
	}
}

func checkSweep(ps *document.Problems, job *events.JobSpec) {
	checkLength(ps, "sweep", len(job.Sweep), maxSweepVariables)
	for _, parameter := range job.Sweep {
		name := parameter.Name
		field := document.Child("sweep", parameter.Name)
		CheckVariable(ps, field, name)
		_, inEnv := job.Env[name]
		for _, pool := range job.Pools {
			_, inPool := pool.Env[name]
			inEnv = inEnv || inPool
		}
		switch {
		case inEnv:
			ps.Add(field, "%s is also in env; keep one", name)
		case slices.Contains(job.Secrets, name):
			ps.Add(field, "%s is also a secret; keep one", name)
		case len(parameter.Values) == 0:
			ps.Add(field, "%s has no value to try; give at least one", name)
		}
		for _, value := range parameter.Values {
			CheckArgument(ps, field, name+"="+value)
		}
	}
	if job.Sweep.Size() > events.MaxArraySize {
		ps.Add("sweep", "this has more than %d combinations, which is the most in one array; split it",
			events.MaxArraySize)
	}
}
