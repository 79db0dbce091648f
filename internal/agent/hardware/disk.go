package hardware

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// FreeDisk returns the bytes that an unprivileged user may still write to the
// file system that holds dir.
func FreeDisk(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, fmt.Errorf("reading the free space in %s: %w", dir, err)
	}
	return int64(stat.Bavail) * blockBytes(&stat), nil
}

// DiskSize returns the size of the file system that holds dir, and its device number.
func DiskSize(dir string) (size int64, device uint64, _ error) {
	var stat unix.Statfs_t
	var file unix.Stat_t
	err := errors.Join(unix.Statfs(dir, &stat), unix.Stat(dir, &file))
	size = int64(stat.Blocks) * blockBytes(&stat)
	return size, uint64(file.Dev), err //nolint:unconvert // its type differs by system
}

// UsedDisk returns the bytes allocated under dir, as du -x would: holes in
// files and other file systems do not count, and hard links count once. What
// cannot be read, or vanishes meanwhile, counts as nothing.
func UsedDisk(dir string) int64 {
	const statBlockBytes = 512
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return 0
	}
	var (
		used   int64
		top    *syscall.Stat_t
		linked = map[uint64]bool{}
	)
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // it counts as nothing
		}
		info, err := entry.Info()
		if err != nil {
			return nil //nolint:nilerr // it counts as nothing
		}
		stat := info.Sys().(*syscall.Stat_t)
		if top == nil {
			top = stat
		}
		// Only folders are compared: overlayfs gives files other device numbers.
		if entry.IsDir() && stat.Dev != top.Dev {
			return fs.SkipDir
		}
		if !entry.IsDir() && stat.Nlink > 1 {
			if linked[stat.Ino] {
				return nil
			}
			linked[stat.Ino] = true
		}
		used += stat.Blocks * statBlockBytes
		return nil
	})
	return used
}
