package lepton

import (
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Settings are the keys of a backend of kind lepton.
type Settings struct {
	polling.Settings
	Workspace   string   `json:"workspace,omitempty" jsonschema:"the workspace's ID; absent: LEPTON_WORKSPACE_ID"`
	NodeGroups  []string `json:"node_groups,omitempty" jsonschema:"the names or IDs of the node groups to use; absent: all"`
	PullSecrets []string `json:"pull_secrets,omitempty" jsonschema:"the names of the workspace's registry credentials, which every job gets; absent: none"`
	TokenOwner  string   `json:"token_owner,omitempty" jsonschema:"the token's user, as reservations list their users; absent: every reservation is offered"`
}

// Check implements backend.Settings.
func (l *Settings) Check(ps *document.Problems, field, folder string) {
	if strings.Contains(l.Workspace, ":") {
		ps.Add(document.Child(field, "workspace"),
			"this looks like ID:TOKEN, and a token does not belong in the settings; give the ID alone, and token_file")
	} else if !config.Matches(`[-A-Za-z0-9_]*`, l.Workspace) {
		ps.Add(document.Child(field, "workspace"), "%.80q is not a workspace's ID; "+
			"copy it from the dashboard's address, and give a URL as endpoint", l.Workspace)
	}
	checkNames(ps, document.Child(field, "node_groups"), l.NodeGroups)
	checkNames(ps, document.Child(field, "pull_secrets"), l.PullSecrets)
	l.Settings.Check(ps, field, folder)
}

func checkNames(ps *document.Problems, field string, names []string) {
	for i, name := range names {
		if strings.TrimSpace(name) == "" {
			ps.Add(document.Element(field, i), "this is empty; give a name, or remove it")
		} else if slices.Contains(names[:i], name) {
			ps.Add(document.Element(field, i), "%.80q is listed twice; remove one", name)
		}
	}
}

func checkVolume(volume events.Volume) string {
	switch {
	case volume.Docker != "" || volume.Claim != "" || volume.Server != "":
		return "on Lepton a volume is a path in a node group's storage; give only from and path"
	case !config.Matches(`node-local|node-[a-z]+:\S+`, volume.From):
		return "from must name the storage; write node-TYPE:NAME, like node-nfs:shared, or node-local"
	case !path.IsAbs(volume.Path):
		return "path must say which folder of the storage it is; begin it with /, or write / for all of it"
	}
	return ""
}
