package config

import (
	"maps"
	"path"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

func checkVolumes(ps *document.Problems, volumes map[string]map[string]events.Volume, backends []jobspec.BackendSettings) {
	kinds := map[string]string{events.HostsBackend: events.HostsBackend}
	for _, backend := range backends {
		kinds[backend.Name] = backend.Kind
	}
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		if len(volumes[name]) == 0 {
			ps.Add("volumes."+name, "it is on no backend; say what it is on each backend that has it, like {hosts: {path: /mnt/nfs}}")
		}
		for _, backend := range slices.Sorted(maps.Keys(volumes[name])) {
			if cause := volumeFault(volumes[name][backend], backend, kinds[backend]); cause != "" {
				ps.Add("volumes."+name+"."+backend, "%s", cause)
			}
		}
	}
}

func volumeFault(volume events.Volume, backend, kind string) string {
	given := slices.DeleteFunc([]string{volume.Path, volume.Docker, volume.Claim}, func(value string) bool { return value == "" })
	switch {
	case kind == "":
		return "there is no backend " + backend + "; name hosts, or one of backends"
	case kind == jobspec.KindLepton:
		return jobspec.LeptonVolumeFault(volume)
	case kind == jobspec.KindVertex:
		return jobspec.VertexVolumeFault(volume)
	case kind != jobspec.KindKubernetes && kind != events.HostsBackend: // the kind is what is wrong
	case volume.Server != "" || volume.From != "":
		return "only Vertex AI takes server, and only Lepton takes from; remove it"
	case len(given) != 1:
		return "a volume is one thing on a backend; give exactly one of path, docker and claim"
	case volume.Path != "" && !path.IsAbs(volume.Path):
		return "path must be absolute, since it is looked up on each node; begin it with /"
	case volume.Docker != "" && kind != events.HostsBackend:
		return "only hosts have Docker volumes; give claim or path"
	case volume.Claim != "" && kind == events.HostsBackend:
		return "only Kubernetes has claims; give path or docker"
	}
	return ""
}
