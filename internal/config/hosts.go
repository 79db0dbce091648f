package config

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// HostSettings is how an agent runs tasks. Each agent reads its own, so the log does not have them.
type HostSettings struct {
	Accounts  map[string]string `json:"accounts,omitempty" jsonschema:"the Unix account, as a name or UID:GID, for each berth user"`
	SameName  bool              `json:"same_name,omitempty" jsonschema:"other users get the Unix account of their own name, if its ID is 1000 or more"`
	Fallback  string            `json:"fallback,omitempty" jsonschema:"the account for the rest; the default is a user ID for each that nothing else has"`
	Cgroups   string            `json:"cgroups,omitempty" jsonschema:"auto (the default; not on simulated nodes), always or off"`
	Processes int               `json:"processes,omitempty" jsonschema:"the processes and threads of one plain task; the default is 65536"`

	ShareWith   []string        `json:"share_with,omitempty" jsonschema:"the users besides its owner whose plain processes an agent without root runs; they can read its files"`
	KeepResults events.Duration `json:"keep_results,omitempty" jsonschema:"how long a task's own home or working folder is kept; the default is 7d"`
}

// The values of hosts.cgroups.
const (
	CgroupsAuto   = "auto"
	CgroupsAlways = "always"
	CgroupsOff    = "off"
)

func checkHosts(ps *document.Problems, hosts HostSettings) {
	for _, user := range slices.Sorted(maps.Keys(hosts.Accounts)) {
		if !events.ValidName(user) || hosts.Accounts[user] == "" {
			ps.Add("hosts.accounts."+user, "give a berth user and a Unix account, like {user-a: account-a} or {user-a: \"2001:2001\"}")
		}
	}
	for i, user := range hosts.ShareWith {
		if !events.ValidName(user) {
			ps.Add(document.Element("hosts.share_with", i), "%q cannot name a berth user", user)
		}
	}
	if !slices.Contains([]string{"", CgroupsAuto, CgroupsAlways, CgroupsOff}, hosts.Cgroups) {
		ps.Add("hosts.cgroups", "%q is not known; write auto, always or off", hosts.Cgroups)
	}
	if hosts.Processes != 0 {
		jobspec.CheckRange(ps, "hosts.processes", hosts.Processes, 8, 4<<20)
	}
}

func checkHostMounts(ps *document.Problems, allowed []events.HostMount) {
	for i, entry := range allowed {
		field := document.Element("host_mounts", i)
		jobspec.CheckPath(ps, document.Child(field, "path"), entry.Path)
		if goesUp(entry.Path) {
			ps.Add(document.Child(field, "path"), "%q has .. in it; give the path itself", entry.Path)
		}
		for _, other := range allowed {
			if entry.ReadOnly && !other.ReadOnly && jobspec.PathWithin(entry.Path, other.Path) {
				ps.Add(field, "a job could write to %s by mounting %s; allow that one's other folders singly", entry.Path, other.Path)
			}
		}
	}
}

func goesUp(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

// AllowMount returns the innermost folder of host_mounts that allows a mount's source, or why none does.
func AllowMount(allowed []events.HostMount, mount events.Mount) (under, refusal string) {
	if goesUp(mount.Source) {
		return "", fmt.Sprintf("%s has .. in it; give the path itself", mount.Source)
	}
	var paths []string
	for _, entry := range allowed {
		paths = append(paths, entry.Path)
		switch {
		case !jobspec.PathWithin(mount.Source, entry.Path):
		case entry.ReadOnly && !mount.ReadOnly:
			refusal = fmt.Sprintf("host_mounts in the settings allows %s only for reading; add read_only: true", entry.Path)
		case len(path.Clean(entry.Path)) > len(under):
			under = path.Clean(entry.Path)
		}
	}
	switch {
	case under != "":
		return under, ""
	case refusal != "":
		return "", refusal
	case len(paths) == 0:
		return "", fmt.Sprintf("no host path may be mounted; use a volume, or have an admin add %s to host_mounts in the settings", mount.Source)
	}
	return "", fmt.Sprintf("%s is not under host_mounts in the settings, which has %s", mount.Source, strings.Join(paths, ", "))
}

// RefusedMounts holds a job's host paths against host_mounts.
func RefusedMounts(allowed []events.HostMount, mounts []events.Mount) (problems document.Problems) {
	for i, mount := range mounts {
		if _, refusal := AllowMount(allowed, mount); mount.Source != "" && refusal != "" {
			problems.Add(document.Child(document.Element("mounts", i), "source"), "%s", refusal)
		}
	}
	return problems
}
