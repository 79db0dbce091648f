package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"
)

// change is a path that a container has changed in its image.
type change = container.FilesystemChange

const modified, added = container.ChangeModify, container.ChangeAdd

// CopyOutResults copies into a folder, by their paths in the container, the files that a container which has
// ended has written to its working folder and its home. The folder is made only if there are any.
func (c *Client) CopyOutResults(ctx context.Context, name, folder string) error {
	var diff moby.ContainerDiffResult
	inspected, err := c.inspect(ctx, name)
	if err == nil {
		diff, err = call(ctx, c, (*moby.Client).ContainerDiff, name, moby.ContainerDiffOptions{})
	}
	if statusOf(err) == http.StatusNotFound {
		return nil
	} else if err != nil {
		return err
	}
	var mounts []string
	places := []string{path.Clean("/" + inspected.Config.WorkingDir), "/root", "/home"}
	for _, entry := range inspected.Config.Env {
		if home, isHome := strings.CutPrefix(entry, "HOME=/"); isHome {
			places = append(places, path.Clean("/"+home))
		}
	}
	for _, point := range inspected.Mounts {
		mounts = append(mounts, path.Clean(point.Destination))
	}
	for _, written := range worthKeeping(diff.Changes, places, mounts) {
		err = errors.Join(err, c.copyOut(ctx, name, written, folder))
	}
	return err
}

func isWithin(inner, outer string) bool {
	return inner == outer || strings.HasPrefix(inner, strings.TrimSuffix(outer, "/")+"/")
}

// systemFolders are where Docker and NVIDIA's hook put files of their own, even if the image has none there.
var systemFolders = []string{
	"/bin",
	"/dev",
	"/etc",
	"/lib",
	"/lib64",
	"/proc",
	"/run",
	"/sbin",
	"/sys",
	"/tmp",
	"/usr",
	"/var",
}

func isCache(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return slices.Contains([]string{".cache", ".nv", ".triton", "__pycache__"}, part)
	})
}

// worthKeeping leaves out caches, which may be huge, and what has a mount in it, which Docker would copy too.
func worthKeeping(changes []change, places, mounts []string) (kept []change) {
	slices.SortFunc(changes, func(a, b change) int { return strings.Compare(a.Path+"/", b.Path+"/") })
	covered := ""
	for i, next := range changes {
		inPlace := slices.ContainsFunc(places, func(place string) bool {
			if place == "/" {
				return path.Dir(next.Path) == "/" && next.Kind == added && !slices.Contains(systemFolders, next.Path)
			}
			return isWithin(next.Path, place)
		})
		nearMount := slices.ContainsFunc(mounts,
			func(mount string) bool { return isWithin(mount, next.Path) || isWithin(next.Path, mount) })
		isLeaf := i+1 == len(changes) || !isWithin(changes[i+1].Path, next.Path)
		if !inPlace || isCache(next.Path) || nearMount || (covered != "" && isWithin(next.Path, covered)) {
			continue
		}
		if next.Kind == added || (next.Kind == modified && isLeaf) {
			kept, covered = append(kept, next), next.Path
		}
	}
	return kept
}

var copiedTypes = []byte{tar.TypeReg, tar.TypeLink, tar.TypeSymlink}

// copyOut takes files and links alone, and gives none of them a special bit.
func (c *Client) copyOut(ctx context.Context, name string, written change, folder string) error {
	options := moby.CopyFromContainerOptions{SourcePath: written.Path}
	copied, err := call(ctx, c, (*moby.Client).CopyFromContainer, name, options)
	if err != nil {
		return err
	}
	defer func() { _ = copied.Content.Close() }()
	for archive := tar.NewReader(copied.Content); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF), err == nil && header.Typeflag == tar.TypeDir && written.Kind == modified:
			return nil
		case err == nil && !isCache(header.Name) && slices.Contains(copiedTypes, header.Typeflag):
			err = extract(folder, path.Dir(written.Path)[1:], header, archive)
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", written.Path, err)
		}
	}
}

// extract goes through a root, so that no link of the container's leads out of the folder.
func extract(folder, parent string, header *tar.Header, content io.Reader) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	name := path.Join(parent, header.Name)
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	_ = root.Remove(name) // an agent that was stopped may have begun it
	switch header.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(path.Join(parent, header.Linkname), name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, header.FileInfo().Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, content, header.Size)
	return errors.Join(err, file.Close())
}
