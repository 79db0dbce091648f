package jobspec

import (
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// LeptonSettings are the keys of a backend of kind lepton.
type LeptonSettings struct {
	Workspace   string   `json:"workspace,omitempty" jsonschema:"the workspace's ID; absent: LEPTON_WORKSPACE_ID"`
	NodeGroups  []string `json:"node_groups,omitempty" jsonschema:"the names or IDs of the node groups to use; absent: all"`
	PullSecrets []string `json:"pull_secrets,omitempty" jsonschema:"the names of the workspace's registry credentials, which every job gets"`
	TokenOwner  string   `json:"token_owner,omitempty" jsonschema:"the token's user, as reservations list their users; absent: every reservation is offered"`
}

func (l *LeptonSettings) check(ps *document.Problems, field, _ string) {
	if strings.Contains(l.Workspace, ":") {
		ps.Add(document.Child(field, "workspace"), "this looks like ID:TOKEN, and a token does not belong in the settings; give the ID alone, and token_file")
	} else if !matches(`[-A-Za-z0-9_]*`, l.Workspace) {
		ps.Add(document.Child(field, "workspace"), "%.80q is not a workspace's ID; copy it from the dashboard's address, and give a URL as endpoint", l.Workspace)
	}
	checkLeptonNames(ps, document.Child(field, "node_groups"), l.NodeGroups)
	checkLeptonNames(ps, document.Child(field, "pull_secrets"), l.PullSecrets)
}

func checkLeptonNames(ps *document.Problems, field string, names []string) {
	for i, name := range names {
		if strings.TrimSpace(name) == "" {
			ps.Add(document.Element(field, i), "this is empty; give a name, or remove it")
		} else if slices.Contains(names[:i], name) {
			ps.Add(document.Element(field, i), "%.80q is listed twice; remove one", name)
		}
	}
}

func LeptonVolumeFault(volume events.Volume) string {
	switch {
	case volume.Docker != "" || volume.Claim != "" || volume.Server != "":
		return "on Lepton a volume is a path in a node group's storage; give only from and path"
	case !matches(`node-local|node-[a-z]+:\S+`, volume.From):
		return "from must name the storage; write node-TYPE:NAME, like node-nfs:shared, or node-local"
	case !path.IsAbs(volume.Path):
		return "path must say which folder of the storage it is; begin it with /, or write / for all of it"
	}
	return ""
}

func leptonObjections(job *events.JobSpec) (ps document.Problems) {
	if len(job.Pools) > 1 {
		ps.Add("pools[1]", "a job on Lepton has one shape and one command, and so one pool; remove the others, or use another backend")
	}
	pool := &job.Pools[0]
	if pool.Command.IsZero() && pool.Size() > 1 {
		ps.Add("pools[0].command", "on Lepton only a command that berth starts can be told its rank, and an image's own cannot; give it here")
	}
	if pool.Command.IsZero() && job.Workdir != "" {
		ps.Add("workdir", "Lepton starts an image's own command in the image's own folder; give a command, or remove this")
	}
	for i, mount := range job.Mounts {
		if mount.Source != "" {
			ps.Add(document.Child(document.Element("mounts", i), "source"), "Lepton mounts no folder of its nodes, only storage; name a volume of the settings")
		}
		if isLeptonsFolder(mount.Target) {
			ps.Add(document.Child(document.Element("mounts", i), "target"), "Lepton mounts nothing at %s; choose another folder, or one below it", mount.Target)
		}
	}
	const reserved = "Lepton sets this variable itself; choose another name"
	for _, name := range leptonsVariables(job.Env) {
		ps.Add(document.Child("env", name), reserved)
	}
	for _, name := range leptonsVariables(pool.Env) {
		ps.Add(document.Child("pools[0].env", name), reserved)
	}
	for i, name := range job.Secrets {
		if isLeptonsVariable(name) {
			ps.Add(document.Element("secrets", i), reserved)
		}
	}
	return ps
}

func isLeptonsFolder(target string) bool {
	switch path.Clean(target) {
	case "/", "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/media", "/opt", "/proc", "/proc/bus", "/proc/sys", "/run", "/sbin", "/srv",
		"/sys", "/sys/fs/cgroup", "/sys/kernel/security", "/usr", "/usr/bin", "/usr/lib", "/usr/local", "/usr/sbin", "/var":
		return true
	}
	return false
}

func leptonsVariables(env map[string]string) (names []string) {
	for name := range env {
		if isLeptonsVariable(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// isLeptonsVariable is true of those that Lepton refuses, and of those that a task's rank comes from.
func isLeptonsVariable(name string) bool {
	switch name {
	case "LEPTON_WORKSPACE_ID", "LEPTON_WORKSPACE_ORIGIN_URL", "LEPTON_DEPLOYMENT_NAME", "LEPTON_RESOURCE_ACCELERATOR_TYPE", "LEPTON_SUBDOMAIN",
		"LEPTON_JOB_WORKER_INDEX", "LEPTON_JOB_WORKER_PREFIX", "LEPTON_JOB_FAILURE_COUNT":
		return true
	}
	return false
}

// The keys of a spec that choose among Lepton's offers.
const (
	LeptonGroupPin = "lepton.node_group"
	LeptonShapePin = "lepton.shape"
	// LeptonGPUPin keeps a task without GPUs, such as a stage, off the shapes that would bill it for some.
	LeptonGPUPin = "resources.gpu"
)

func leptonPins(job *events.JobSpec, role events.Role) map[string]string {
	pins := map[string]string{LeptonGroupPin: job.Lepton.NodeGroup}
	if role == events.Worker {
		pins[LeptonShapePin] = job.Lepton.Shape
	}
	if pins[LeptonShapePin] == "" && len(job.Pools) > 0 && len(job.Pools[0].Resources.GPU) == 0 {
		pins[LeptonGPUPin] = "0"
	}
	return pins
}
