package files

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"
)

// Tree is files that have been found on disk, and have yet to be read.
type Tree struct {
	// Manifest has the entries, in order of their paths. Send adds the pieces.
	Manifest

	found     map[string]source // by their paths in the manifest
	opened    []*os.Root
	isOutput  bool
	scannedAt time.Time
	cache     *hashCache
}

// source is where an entry is on disk.
type source struct {
	Entry
	root  *os.Root
	name  string
	at    string // its path for the ignore rules
	stamp stamp
}

// Scan finds the files that a job's key "files" names, each as PATH[:TARGET]. The tree is to be closed.
func Scan(paths []string) (*Tree, error) {
	t := &Tree{found: map[string]source{}, scannedAt: time.Now()}
	for _, given := range paths {
		if err := t.addGiven(given, len(paths) == 1); err != nil {
			t.Close()
			return nil, fmt.Errorf("%s: %w", given, err)
		}
	}
	if err := t.finish(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// ScanOutput finds all that is at one path of a working folder, and returns nil if nothing is. Nothing is ignored.
// Work has the absolute paths by which the job knows that folder.
func ScanOutput(folder *os.Root, name string, work ...string) (*Tree, error) {
	linkAt := func(name string) string {
		link, _ := folder.Readlink(name) // it fails for what is no link
		return relativeLink(name, link, work...)
	}
	parent, err := resolve(path.Dir(name), linkAt)
	if err != nil {
		return nil, err
	} else if _, err := folder.Lstat(path.Join(parent, path.Base(name))); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	onDisk, err := resolve(name, linkAt)
	if err != nil {
		return nil, err
	}
	t := &Tree{found: map[string]source{}, isOutput: true}
	if err := t.addNamed(source{Entry: Entry{Path: name}, root: folder, name: onDisk}, nil); err != nil {
		return nil, err
	}
	for at, s := range t.found {
		if path.IsAbs(s.Link) {
			// If the output is itself a link, what is in it is stored under another path than it has on disk.
			link := relativeLink(s.name, s.Link, work...)
			if _, staysWithin := Within(path.Join(path.Dir(s.name), link), onDisk); !staysWithin {
				link = relativeLink(at, s.Link, work...)
			}
			s.Link = link
			t.found[at] = s
		}
	}
	return t, t.finish()
}

// Close lets go of the folders that Scan has opened.
func (t *Tree) Close() {
	for _, root := range t.opened {
		_ = root.Close() // it was only read
	}
}

// SplitTarget reads PATH[:TARGET]. The target is empty if there is none.
func SplitTarget(given string) (from, target string, err error) {
	from = given
	if colon := strings.LastIndexByte(given, ':'); colon >= 0 {
		from, target = given[:colon], path.Clean(given[colon+1:])
	}
	if from == "" || (target != "" && !fs.ValidPath(target)) {
		return "", "", errors.New("write PATH or PATH:TARGET, with a relative TARGET within the working folder")
	}
	return from, target, nil
}

// missingError is fs.ErrNotExist without the name of a system call.
type missingError struct{}

func (missingError) Error() string { return "there is no such file or folder" }
func (missingError) Unwrap() error { return fs.ErrNotExist }

func (t *Tree) addGiven(given string, isAlone bool) error {
	from, target, err := SplitTarget(given)
	if err != nil {
		return err
	}
	// The user has named it, so it may be a link to anywhere.
	resolved, err := filepath.EvalSymlinks(from)
	if errors.Is(err, fs.ErrNotExist) {
		return missingError{}
	} else if err != nil {
		return err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return err
	}
	switch {
	case target == "." && !info.IsDir():
		target = filepath.Base(from)
	case target != "":
	case isAlone && info.IsDir():
		target = "."
	case filepath.IsLocal(from):
		target = filepath.Clean(from)
	default:
		target = filepath.Base(from)
	}
	folder, s := resolved, source{Entry: Entry{Path: target}, name: "."}
	var ignored rules
	if !info.IsDir() {
		folder, s.name = filepath.Dir(resolved), filepath.Base(resolved)
	} else if ignored, s.at, err = rulesAbove(from); err != nil {
		return err
	}
	if s.root, err = os.OpenRoot(folder); err != nil {
		return err
	}
	t.opened = append(t.opened, s.root)
	return t.addNamed(s, ignored)
}

// addNamed follows a link, as far as that stays within the root.
func (t *Tree) addNamed(s source, ignored rules) error {
	info, err := s.root.Stat(s.name)
	switch {
	case err != nil:
		return err
	case !info.IsDir() && !info.Mode().IsRegular():
		return errors.New("it is neither a file nor a folder")
	}
	return t.add(s, info, ignored)
}

func (t *Tree) add(s source, info fs.FileInfo, ignored rules) (err error) {
	switch {
	case info.IsDir():
		s.Type, s.Mode = Folder, info.Mode().Perm()
	case info.Mode().IsRegular():
		s.Type, s.Mode, s.Size = File, info.Mode().Perm(), info.Size()
		s.stamp = stampOf(info)
		if t.isOutput {
			s.Modified = info.ModTime().UnixNano()
		}
	case info.Mode()&fs.ModeSymlink != 0:
		s.Type = Link
		if s.Link, err = s.root.Readlink(s.name); err != nil {
			return err
		}
	default:
		return nil // a socket, a pipe or a device means nothing elsewhere
	}
	if !utf8.ValidString(s.Path) || !utf8.ValidString(s.Link) {
		return fmt.Errorf("the name or the link of %q is not UTF-8; rename it", s.Path)
	}
	if s.Path != "." {
		t.found[s.Path] = s
	}
	// One entry too many is enough for a refusal, which should be quick.
	if s.Type != Folder || len(t.found) > MaxEntries {
		return nil
	}
	return t.addChildren(s, ignored)
}

func (t *Tree) addChildren(parent source, ignored rules) error {
	folder, err := parent.root.OpenRoot(parent.name + "/.") // a pipe in its place would never open
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	children, err := fs.ReadDir(folder.FS(), ".")
	if err == nil && !t.isOutput {
		ignored, err = ignored.with(filepath.Join(parent.root.Name(), parent.name), parent.at)
	}
	if err != nil {
		return fmt.Errorf("in %s: %w", parent.name, err)
	}
	for _, child := range children {
		s := source{
			Entry: Entry{Path: path.Join(parent.Path, child.Name())},
			root:  parent.root,
			name:  path.Join(parent.name, child.Name()),
			at:    path.Join(parent.at, child.Name()),
		}
		if !t.isOutput && (ignored.ignore(s.at, child.IsDir()) || staysBehind(folder, child, s.at)) {
			continue
		}
		info, err := child.Info()
		if err == nil {
			err = t.add(s, info, ignored)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) finish() error {
	for _, name := range slices.Sorted(maps.Keys(t.found)) {
		t.Entries = append(t.Entries, t.found[name].Entry)
	}
	limit := MaxFilesBytes
	if t.isOutput {
		limit = MaxOutputBytes
	}
	if err := t.CheckLimits(limit); err != nil {
		return err
	}
	return checkEntries(t.Entries)
}

// open does not wait for a pipe that has taken a file's place.
func (s source) open() (*os.File, error) {
	return s.root.OpenFile(s.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
