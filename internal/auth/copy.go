package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
)

// Copy is the home's copy of the directory. The embedded server starts with it, since the bucket is inside that
// server. A restore prefers it to an older backup, so that nobody who has been revoked gets back in.
type Copy struct {
	// Directory is nil if the home has no copy.
	Directory *Directory
	// At is when the directory became like this.
	At time.Time
}

func copyPath(home string) string { return filepath.Join(home, "directory.json") }

func copiedPagePath(home, name string) string {
	return filepath.Join(home, "directory.pages", name+".json")
}

// ReadCopy reads directory.json and its pages.
func ReadCopy(home string) (Copy, error) {
	info, err := os.Stat(copyPath(home))
	if errors.Is(err, fs.ErrNotExist) {
		return Copy{}, nil
	}
	if err != nil {
		return Copy{}, err
	}
	stored, err := os.ReadFile(copyPath(home))
	if err != nil {
		return Copy{}, err
	}
	copied, err := decode(stored)
	if err == nil {
		read := func(name string) ([]byte, error) { return os.ReadFile(copiedPagePath(home, name)) }
		err = copied.loadPages(&Directory{}, read)
	}
	if err != nil {
		return Copy{}, fmt.Errorf("%s: %w", copyPath(home), err)
	}
	return Copy{Directory: &copied.Directory, At: info.ModTime().UTC()}, nil
}

// saveCopy leaves alone a file that is up to date, since its time stands for that of the last change.
func saveCopy(home string, current *Directory) error {
	for i, name := range current.Pages {
		path := copiedPagePath(home, name)
		if _, err := os.Stat(path); err == nil {
			continue
		}
		if err := ensureJSON(path, current.pages[i]); err != nil {
			return err
		}
	}
	return ensureJSON(copyPath(home), current)
}

func ensureJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return disk.EnsureText(path, string(data)+"\n")
}
