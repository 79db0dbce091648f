package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/pkg/events"
)

// taskFolder is a folder that a task has filled. With an image, that task ran in a container.
type taskFolder struct {
	Path   string `json:"path"`
	Docker string `json:"docker,omitempty"`
	Image  string `json:"image,omitempty"`
	// Container is a name that is free for a container which empties the folder.
	Container string `json:"container,omitempty"`
}

func (a *agent) folderOf(t *task, path string) taskFolder {
	if !t.hasContainer {
		return taskFolder{Path: path}
	}
	return taskFolder{Path: path, Docker: t.Docker, Image: t.Needs.Container.Image, Container: a.containerName(t)}
}

// removeFolder has Docker remove what a container's user left that the agent's may not touch.
// That takes an image with a shell.
func (a *agent) removeFolder(ctx context.Context, folder taskFolder) error {
	err := RemoveTree(folder.Path)
	if !errors.Is(err, fs.ErrPermission) || folder.Image == "" {
		return err
	}
	engine := docker.NewClient(folder.Docker)
	cleaner := docker.Container{
		Name: folder.Container, Labels: map[string]string{agentLabel: a.id},
		Image: folder.Image, User: "0", Workdir: containerScratch,
		Command: events.Command{Args: []string{"/bin/sh", "-c", "rm -rf ./* ./.[!.]* ./..?*"}},
		Mounts:  []docker.Mount{{Path: filepath.Join(folder.Path, sharedFolder), Target: containerScratch}},
	}
	err = engine.Create(ctx, cleaner)
	if err == nil {
		err = errors.Join(engine.RunToEnd(ctx, cleaner.Name), engine.Remove(ctx, cleaner.Name))
	}
	return errors.Join(err, RemoveTree(folder.Path))
}

// makeShared makes a folder for a container whose user may be anyone. The outer one keeps the host's users out.
func makeShared(outer string) (string, error) {
	inner := filepath.Join(outer, sharedFolder)
	return inner, cmp.Or(os.MkdirAll(inner, 0o700), os.Chmod(inner, 0o777))
}

// RemoveTree is os.RemoveAll for folders that a task has filled, and may have made read-only.
func RemoveTree(path string) error {
	// Root needs no chmod, and must not be led by a link into making one elsewhere.
	if err := os.RemoveAll(path); err == nil || isRoot() {
		return err
	}
	_ = filepath.WalkDir(path, func(inside string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(inside, 0o700) // RemoveAll reports what still resists
		}
		return nil
	})
	return os.RemoveAll(path)
}
