package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/output/frame"
	"github.com/berth/berth/internal/support/disk"
)

// maxFrameBytes is the most text in one frame.
const maxFrameBytes = 64 << 10

// Position is a place in a task's output.
type Position struct {
	File  int64 `json:"file"`  // in bytes of frames, whether they are still kept or not
	Bytes int64 `json:"bytes"` // in bytes that the task has printed
}

// The output is a row of segments, which are files of frames. The first is called output, and
// each later one output.FILE.BYTES after its position. So removing one frees its room, and the
// name of the next says how much is missing.
func segmentPath(dir string, start Position) string {
	return filepath.Join(dir, fmt.Sprintf("%s.%d.%d", outputName, start.File, start.Bytes))
}

// laterSegments returns the starts of all but the first, in order.
func laterSegments(dir string) (starts []Position, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		position, isSegment := strings.CutPrefix(entry.Name(), outputName+".")
		file, bytes, _ := strings.Cut(position, ".")
		var start Position
		start.File, _ = strconv.ParseInt(file, 10, 64)
		start.Bytes, _ = strconv.ParseInt(bytes, 10, 64)
		if isSegment {
			starts = append(starts, start)
		}
	}
	slices.SortFunc(starts, func(a, b Position) int { return cmp.Compare(a.File, b.File) })
	return starts, err
}

// Batch is output without a gap. There is one before it if From is further than what was asked for.
type Batch struct {
	From, To Position
	Chunks   []Chunk
}

// ReadOutput returns the output that follows a position, which is zero or an earlier To: about
// maxBytes of it at most. When To equals that position there is nothing more for now; if the
// task had already Ended, there never will be. After an error, ask again.
func (t *Task) ReadOutput(from Position, maxBytes int) (Batch, error) {
	known, _ := t.snapshot()
	// The list comes first, so that a segment with another after it is read when it is complete.
	starts := []Position{{}}
	if from.File > 0 || t.mayHavePrinted(known) {
		later, err := laterSegments(t.dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Batch{}, err
		}
		starts = append(starts, later...)
	}
	for i, start := range starts {
		if i+1 < len(starts) && starts[i+1].File <= from.File {
			continue
		}
		if start.File > from.File {
			from = start
		}
		path := segmentPath(t.dir, start)
		if i == 0 {
			path = t.path(outputName)
		}
		batch, err := readSegment(path, from.File-start.File, from, maxBytes)
		if err != nil || len(batch.Chunks) > 0 {
			return batch, err
		}
	}
	switch {
	case known.Note != "" && from.File == known.NoteOffset:
		to := Position{from.File + oldHeaderBytes + int64(len(known.Note)), from.Bytes + int64(len(known.Note))}
		return Batch{from, to, []Chunk{{Stderr, []byte(known.Note)}}}, nil
	case known.OutputEnd.File > from.File:
		from = known.OutputEnd
	}
	return Batch{From: from, To: from}, nil
}

// mayHavePrinted spares a short, silent task the listing of its folder. Only a full disk leaves the first
// segment empty before others, and those are then found a moment later.
func (t *Task) mayHavePrinted(known record) bool {
	if known.Final {
		return known.Lost || known.OutputEnd.File > 0
	} else if !known.StartedAt.IsZero() && time.Since(known.StartedAt) > time.Second {
		return true
	}
	first, err := os.Stat(t.path(outputName))
	return err != nil || first.Size() > 0
}

// readSegment stops at a frame that is not whole: it is being written, or a full disk or a power cut has torn it.
func readSegment(path string, offset int64, from Position, maxBytes int) (Batch, error) {
	batch := Batch{From: from, To: from}
	info, err := os.Stat(path)
	if err != nil || info.Size() <= offset {
		return batch, unlessGone(err)
	}
	file, err := os.Open(path)
	if err != nil {
		return batch, unlessGone(err)
	}
	defer release(file)
	data := make([]byte, min(info.Size()-offset, int64(max(maxBytes, oldHeaderBytes+maxFrameBytes))))
	n, err := file.ReadAt(data, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return batch, err
	}
	for data = data[:n]; ; {
		parse := frame.Parse
		if isOldFrame(data) {
			parse = parseOldFrame
		}
		stderr, text, size := parse(data)
		if size == 0 {
			return batch, nil
		}
		chunk := Chunk{Stdout, text}
		if stderr {
			chunk.Stream = Stderr
		}
		batch.Chunks, data = append(batch.Chunks, chunk), data[size:]
		batch.To.File += int64(size)
		batch.To.Bytes += int64(len(text))
	}
}

// FreeOutput removes the segments before a position, once that is stored elsewhere. The first stays.
func (t *Task) FreeOutput(stored Position) error {
	later, err := laterSegments(t.dir)
	for i := 0; err == nil && i+1 < len(later) && later[i+1].File <= stored.File; i++ {
		err = unlessGone(os.Remove(segmentPath(t.dir, later[i])))
	}
	return err
}

func removeLaterSegments(dir string) error {
	later, err := laterSegments(dir)
	for _, start := range later {
		err = errors.Join(err, unlessGone(os.Remove(segmentPath(dir, start))))
	}
	if err != nil || len(later) == 0 {
		return err
	}
	return disk.SyncFolder(dir)
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
