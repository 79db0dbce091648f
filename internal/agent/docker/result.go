package docker

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

const (
	resultName  = "container.json"
	resultBytes = 4096
	// detailBytes lets a result fit even if JSON escapes every byte.
	detailBytes = 600
)

// Result is what a keeper has to say besides its exit code, which is the container's. It
// leaves one only when the container is dead, or was never started.
type Result struct {
	Version int `json:"version"`
	// Failure, if set, says why the container ended other than by its own exit.
	Failure events.Code `json:"failure,omitempty"`
	Detail  string      `json:"detail,omitempty"`
	// Unstarted says that its command never ran, so there is no exit code.
	Unstarted bool `json:"unstarted,omitempty"`

	exitCode int
}

// ReadResult fails if the keeper that was given this folder did not see its container to the end.
func ReadResult(dir string) (result Result, err error) {
	err = disk.Read(filepath.Join(dir, resultName), &result)
	return result, err
}

// reserveResult takes the room beforehand, so that a disk which the task fills cannot cost it its result.
func reserveResult(dir string) (store func(Result) error, err error) {
	file, err := os.OpenFile(filepath.Join(dir, resultName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.Write(bytes.Repeat([]byte(" "), resultBytes))
	}
	return func(result Result) error {
		defer func() { _ = file.Close() }()
		result.Version = disk.Version
		if len(result.Detail) > detailBytes {
			result.Detail = "..." + result.Detail[len(result.Detail)-detailBytes:] // the cause comes last
		}
		data, err := json.Marshal(result)
		if err == nil {
			_, err = file.WriteAt(data, 0)
		}
		if err != nil {
			return err
		}
		return file.Sync()
	}, err
}
