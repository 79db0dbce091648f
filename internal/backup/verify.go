package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/eventlog/streams"
)

// Expected is what the embedded server must have once it has opened a folder that Verify has passed.
type Expected struct {
	// Warnings say what could not be verified.
	Warnings []string

	folder  string
	streams []string // those that have messages
	logEnd  uint64
}

// Verify checks every message in the embedded server's folder but tasks' output, and changes nothing. The server
// itself would cut a file off at its first bad byte, and so destroy what follows.
//
// Files in a form that is not known for certain are unverified, and never damaged. They give a warning, and are left
// to the server and to Expected.Check.
func Verify(folder string) (Expected, error) {
	noted, err := readMark(folder)
	if err != nil {
		return Expected{}, err
	}
	expected := Expected{folder: folder, logEnd: noted.Sequence}
	// The linked server counts too, since it may have written there without leaving a mark, as in a restore.
	for _, version := range []string{server.VERSION, noted.Server} {
		if version != "" && !slices.Contains(provenServers, version) {
			expected.warn("the files in "+folder, "berth does not know those of nats-server "+version)
			return expected, nil
		}
	}
	logEnd, err := expected.verifyStreams()
	if err == nil {
		err = expected.checkLogEnd(logEnd)
	}
	return expected, err
}

// verifyStreams returns the log's last sequence, or the expected one if its files cannot tell.
func (e *Expected) verifyStreams() (logEnd uint64, err error) {
	paths, _ := fs.Glob(os.DirFS(e.folder), "jetstream/*/streams/*") // the pattern is valid
	for _, path := range paths {
		name := filepath.Base(path)
		// To read all of these would hold a start up for minutes, and each file is checked when it is fetched.
		isBulky := name == streams.Output || name == streams.Files
		if isBulky || strings.HasPrefix(name, ".") { // the server hides those that it is deleting
			continue
		}
		last, err := verifyStream(filepath.Join(e.folder, path))
		unverified := errors.Is(err, errUnknownForm)
		if unverified {
			e.warn("some files of the stream "+name, err.Error())
		} else if err != nil {
			return 0, e.damaged(err)
		}
		if last > 0 || unverified {
			e.streams = append(e.streams, name)
		}
		if name == streams.Log && unverified {
			logEnd = e.logEnd
		} else if name == streams.Log {
			logEnd = last
		}
	}
	return logEnd, nil
}

func (e *Expected) warn(what, why string) {
	e.Warnings = append(e.Warnings, what+" have not been checked for damage, since "+why)
}

// Check is given the last sequence of each stream that the server has opened. It needs no knowledge of the files.
func (e Expected) Check(opened map[string]uint64) error {
	for _, name := range e.streams {
		if _, isOpen := opened[name]; !isOpen {
			return e.damaged(fmt.Errorf("the server cannot open the stream %s", name))
		}
	}
	return e.checkLogEnd(opened[streams.Log])
}

func (e Expected) checkLogEnd(end uint64) error {
	if end < e.logEnd {
		return e.damaged(fmt.Errorf("the log ends at message %d, and has had %d", end, e.logEnd))
	}
	return nil
}

func (e Expected) damaged(cause error) error {
	return fmt.Errorf("the data in %s is damaged, and has been left as it is: %w; "+
		"move that folder away, and restore a backup with berth restore", e.folder, cause)
}
