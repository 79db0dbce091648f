package session

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// A copy is one tar stream, so that many small files cost no round trips and any image with sh and tar will do.
// Each side unpacks it beside its destination, under the name item, and moves it there only once it is whole.
const item = "item"

// receiveScript takes the destination and the source's name. The stream's last entry says that it is whole.
const receiveScript = `set -e
case $1 in /*) target=$1;; *) target=./$1;; esac
case $target in */) mkdir -p "$target";; esac
if [ -d "$target" ]; then folder=$target target=$target/$2; else folder=${target%/*}/; fi
staging=$(mktemp -d "$folder/.berth-cp-XXXXXX")
trap 'rm -rf "$staging"' EXIT
trap 'exit 1' HUP PIPE TERM
tar -xof - -C "$staging"
[ -e "$staging/whole" ]
if [ -d "$staging/item" ] && [ -d "$target" ]; then cp -RPlf "$staging/item/." "$target"
elif [ -d "$target" ]; then echo "$target is a folder" >&2; exit 1
else mv -f "$staging/item" "$target"; fi`

// Copied counts the files of a copy.
type Copied struct {
	Files int
	Bytes int64
}

// Upload copies a file or a folder into the task. If the destination is a folder or ends with a slash,
// the copy goes into it.
func (c *Client) Upload(source, destination string) (count Copied, _ error) {
	resolved, err := filepath.EvalSymlinks(source)
	if err != nil {
		return count, err
	}
	name := filepath.Base(source)
	if name == ".." || name == "/" {
		name = "."
	}
	archive, packing := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- pack(packing, resolved, &count)
		_ = packing.Close() // an archive that is cut short is dropped
	}()
	err = c.runScript(Command{Stdin: archive, Stdout: io.Discard}, receiveScript, destination, name)
	_ = archive.Close()
	if cause := <-packed; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		err = cause
	}
	return count, err
}

// runScript gives a failure the words that the script has printed.
func (c *Client) runScript(command Command, script string, args ...string) error {
	var complaints firstBytes
	command.Args = append([]string{"/bin/sh", "-c", script, "berth"}, args...)
	command.Stderr = &complaints
	process, err := c.Start(command, "")
	if err != nil {
		return err
	}
	code, err := process.Wait()
	if err == nil && code != 0 {
		err = fmt.Errorf("the copy has failed in job %s, with code %d: %s", c.Job, code,
			strings.TrimSpace(string(complaints)))
	}
	return err
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	const most = 2000
	*b = append(*b, data[:min(len(data), most-len(*b))]...)
	return len(data), nil
}

func pack(to io.Writer, source string, count *Copied) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	archive := tar.NewWriter(buffered)
	err := filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		within, _ := filepath.Rel(source, file) // it is beneath the source
		if err := packEntry(archive, file, path.Join(item, within), entry, count); err != nil {
			return fmt.Errorf("copy %s: %w", file, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.WriteHeader(&tar.Header{Name: "whole", Mode: 0o600}), archive.Close(), buffered.Flush())
}

func packEntry(archive *tar.Writer, file, name string, entry fs.DirEntry, count *Copied) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		header.Mode |= 0o700 // or it could be neither filled nor moved
		return archive.WriteHeader(header)
	case info.Mode().Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		return errors.New("it is no file, folder or link")
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	count.Files++
	count.Bytes += header.Size
	_, err = io.CopyN(archive, content, header.Size)
	return err
}
