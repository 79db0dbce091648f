package jobspec

import (
	"reflect"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// ReadChanges reads keys that are to replace those of another spec, as Change takes them. An error is Problems.
func ReadChanges(name string, data []byte, overrides []document.Override) (json.RawMessage, document.Positions, error) {
	root, err := document.Parse(name, data, overrides...)
	if err != nil {
		return nil, nil, err
	}
	positions, err := root.Decode(new(events.JobSpec))
	if err != nil || root.IsEmpty() {
		return nil, positions, err
	}
	return root.JSON(), positions, nil
}

// Change returns a normalized spec with some keys replaced, as if it had been written so. Mappings,
// such as env, keep their other keys. An error is Problems.
func Change(job events.JobSpec, changes []byte) (events.JobSpec, error) {
	encoded, _ := json.Marshal(denormalize(job)) // a spec that was read always encodes
	root, err := document.ParseData(encoded)
	if err != nil {
		return job, err
	}
	changed, err := document.ParseData(changes)
	if err != nil {
		return job, err
	}
	var problems document.Problems
	for _, key := range []string{"array", "sweep", "name"} {
		if changed.Has(key) && (key != "name" || job.Array != nil || job.IsArray()) {
			problems.Add(key, "a rerun stays within its array, or outside of any, so this cannot change")
		}
	}
	if changed.Has("files") && !changed.Has("snapshot") {
		problems.Add("files", "a rerun has the files that the job was submitted with; submit it anew to send others")
	}
	if len(problems) > 0 {
		return job, problems
	}
	root.Merge(changed)
	job, _, err = decodeJob(root)
	return job, err
}

// denormalize undoes what Normalize has copied into the pools, so that a change to the job's own keys reaches them.
func denormalize(job events.JobSpec) events.JobSpec {
	job.Pools = slices.Clone(job.Pools)
	for i := range job.Pools {
		pool := &job.Pools[i]
		if pool.Role != events.Reducer && pool.Image == job.Image {
			pool.Image = ""
		}
		if pool.Role != events.Reducer && reflect.DeepEqual(pool.Command, job.Command) {
			pool.Command = events.Command{}
		}
	}
	if len(job.Pools) == 1 {
		only := job.Pools[0]
		if only.Name == string(events.Worker) && only.Image == "" && only.Command.IsZero() && len(only.Env) == 0 {
			job.Pools = nil
			job.Nodes = only.Nodes
			job.Resources = only.Resources
		}
	}
	return job
}
