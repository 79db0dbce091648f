package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// checkContainers refuses unknown volumes, host paths that are not allowed,
// and what only a container can have on a plain process.
func checkContainers(st *state.State, job events.JobSpec) (problems document.Problems) {
	for i, mount := range job.Mounts {
		_, known := st.Policy.Volumes[mount.Volume]
		if mount.Volume != "" && !known {
			have := "the settings have none"
			if names := slices.Sorted(maps.Keys(st.Policy.Volumes)); len(names) > 0 {
				have = "the settings have " + strings.Join(names, ", ")
			}
			problems.Add(fmt.Sprintf("mounts[%d].volume", i), "there is no volume %s; %s", mount.Volume, have)
		}
	}
	job = jobspec.Normalize(job)
	if job.Stage != nil {
		job.Pools = append(job.Pools, jobspec.StageOf(job).Pools...)
	}
	for _, pool := range job.Pools {
		switch {
		case pool.Image != "":
		case len(job.Mounts) > 0:
			problems.Add("mounts",
				"only a container has mounts, and a plain process sees the host's files as they are; "+
					"give an image, or remove them")
			return problems
		case pool.Resources.SHM > 0:
			problems.Add("resources.shm", "only a container has a /dev/shm of its own; give an image, or remove it")
			return problems
		}
	}
	return append(problems, config.RefusedMounts(st.Policy.HostMounts, job.Mounts)...)
}
