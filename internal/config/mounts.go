package config

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

func checkHostMounts(ps *document.Problems, allowed []events.HostMount) {
	for i, entry := range allowed {
		field := document.Element("host_mounts", i)
		jobspec.CheckPath(ps, document.Child(field, "path"), entry.Path)
		if goesUp(entry.Path) {
			ps.Add(document.Child(field, "path"), "%q has .. in it; give the path itself", entry.Path)
		}
		for _, other := range allowed {
			if entry.ReadOnly && !other.ReadOnly && jobspec.PathWithin(entry.Path, other.Path) {
				ps.Add(field, "a job could write to %s by mounting %s; allow that one's other folders singly",
					entry.Path, other.Path)
			}
		}
	}
}

func goesUp(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

// AllowMount returns the innermost folder of host_mounts that allows a mount's source, or else why none does.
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
			refusal = fmt.Sprintf("host_mounts in the settings allows %s only for reading; add read_only: true",
				entry.Path)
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
		return "", fmt.Sprintf("no host path may be mounted; "+
			"use a volume, or have an admin add %s to host_mounts in the settings", mount.Source)
	}
	return "", fmt.Sprintf("%s is not under host_mounts in the settings, which has %s",
		mount.Source, strings.Join(paths, ", "))
}

// RefusedMounts returns a problem for each host path of a job that host_mounts does not allow.
func RefusedMounts(allowed []events.HostMount, mounts []events.Mount) (problems document.Problems) {
	for i, mount := range mounts {
		_, refusal := AllowMount(allowed, mount)
		if mount.Source != "" && refusal != "" {
			problems.Add(document.Child(document.Element("mounts", i), "source"), "%s", refusal)
		}
	}
	return problems
}
