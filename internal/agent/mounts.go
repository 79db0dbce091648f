package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/jobspec"
)

// checkMounts returns the mounts to hand to Docker, with the links in a job's own paths resolved.
func (a *agent) checkMounts(mounts []wire.Mount) (checked []wire.Mount, err error) {
	for _, mount := range mounts {
		if mount.Path == "" && mount.Volume == "" {
			return nil, fmt.Errorf("the settings no longer have or allow what is to be mounted at %s", mount.Target)
		}
		if mount.Under != "" {
			mount.Path, err = a.checkSource(filepath.Clean(mount.Path), filepath.Clean(mount.Under))
			if err != nil {
				return nil, err
			}
		}
		checked = append(checked, mount)
	}
	return checked, nil
}

func (a *agent) checkSource(source, allowed string) (string, error) {
	target, err := filepath.EvalSymlinks(source)
	switch {
	case err != nil && source == allowed:
		target = source // the operator's own path, which Docker may see although the agent does not
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the path %s does not exist where the agent runs", source)
	case err != nil:
		return "", fmt.Errorf("the path %s cannot be checked for links: %w", source, err)
	case !jobspec.PathWithin(target, resolved(allowed)):
		return "", fmt.Errorf("a link leads the path %s out of %s, which is all that host_mounts allows", source,
			allowed)
	}
	socket := strings.TrimPrefix(a.Docker.Address, "unix://")
	for _, private := range append([]string{a.Folder.path, a.Scratch, socket, a.Docker.Logins, "/proc"}, a.Private...) {
		if private != "" &&
			(jobspec.PathWithin(target, resolved(private)) || jobspec.PathWithin(resolved(private), target)) {
			return "", fmt.Errorf("the path %s would expose %s, which no job may mount; mount a folder beside it",
				source, private)
		}
	}
	return target, nil
}

// resolved takes a path that cannot be followed as it is.
func resolved(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
