package supervisor

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/output/frame"
)

const (
	// The first segment and the last two are always kept, so a segment is small where room is short.
	smallSegmentBytes = 64 << 10
	largeSegmentBytes = 1 << 20
	// backlogBytes is how much waits in memory while the disk refuses it.
	backlogBytes = 1 << 20
	// spareBytes is set aside for the end of the output, in case the disk is full by then.
	spareBytes = 2 * maxFrameBytes
	// agentPatience is how long a task on a short disk waits for the agent to take some output away.
	agentPatience = 2 * time.Second
)

// outputLog appends frames to the segments of the output. What has not been sent and is past
// the limit, or has no room on the disk, is dropped from the middle, so that the task runs on.
type outputLog struct {
	dir            string
	limit, reserve int64 // no limit if 0

	first, file  *os.File // file is the newest segment
	start        Position // of that
	segmentBytes int64
	written      Position // the end of the files, which the backlog follows
	end          Position
	backlog      []byte
	hasGap       bool // some of the backlog has been dropped, so the rest needs a new segment
	// stalledAt is the oldest segment as of when the agent was last found to take none.
	stalledAt Position
}

func newOutputLog(first *os.File, launch Launch) *outputLog {
	// The spare stays from task to task until it is used. Without one, only a full disk loses more.
	spare, err := os.OpenFile(filepath.Join(launch.OutputDir, spareName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = unix.Fallocate(int(spare.Fd()), 0, 0, spareBytes)
		release(spare)
	}
	return &outputLog{
		dir: launch.OutputDir, limit: launch.OutputBytes, reserve: launch.DiskReserve,
		first: first, file: first, segmentBytes: smallSegmentBytes,
	}
}

func (l *outputLog) write(stream Stream, data []byte) {
	l.backlog = frame.Append(l.backlog, stream == Stderr, data)
	l.end.File += int64(frame.HeaderBytes + len(data))
	l.end.Bytes += int64(len(data))
	if !l.flush() {
		l.shortenBacklog(backlogBytes)
	}
}

func (l *outputLog) shortenBacklog(most int) {
	for len(l.backlog) > most {
		_, text, size := frame.Parse(l.backlog)
		l.backlog, l.hasGap = l.backlog[size:], true
		l.written.File += int64(size)
		l.written.Bytes += int64(len(text))
	}
}

// flush reports whether the backlog is on disk. The next try writes the same bytes in the same
// place, so a part that is there already does no harm.
func (l *outputLog) flush() bool {
	if len(l.backlog) == 0 {
		return true
	}
	if l.hasGap || l.written.File-l.start.File >= l.segmentBytes {
		l.startSegment()
	}
	if l.hasGap {
		return false
	}
	if _, err := l.file.WriteAt(l.backlog, l.written.File-l.start.File); err != nil {
		return false
	}
	l.backlog, l.written = l.backlog[:0], l.end
	return true
}

// startSegment leaves the last one to grow if it cannot make another.
func (l *outputLog) startSegment() {
	room := l.makeRoom()
	file, err := os.OpenFile(segmentPath(l.dir, l.written), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	if l.file != l.first {
		if isEmpty(l.file) {
			_ = os.Remove(l.file.Name()) // it must not pass for the end that is kept
		}
		release(l.file)
	}
	l.file, l.start, l.hasGap = file, l.written, false
	l.segmentBytes = min(max(room/16, smallSegmentBytes), largeSegmentBytes)
}

func isEmpty(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Size() == 0
}

// makeRoom returns how much may wait here. While the disk is what is short and the agent is
// sending, the task waits for that, as it would for any reader of a pipe.
func (l *outputLog) makeRoom() (room int64) {
	var oldest Position
	for deadline := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		later, _ := laterSegments(l.dir) // after an error, the next segment makes up for it
		share := l.diskShare()
		room = share
		if l.limit > 0 {
			room = min(share, l.limit)
		}
		if len(later) < 2 || l.written.File-later[0].File <= room {
			return room
		}
		if later[0] != oldest {
			oldest, deadline = later[0], time.Now().Add(agentPatience)
		}
		if room == share && oldest != l.stalledAt && time.Now().Before(deadline) {
			wakeAgent(wakeOutput)
			continue
		}
		for ; len(later) > 1 && l.written.File-later[0].File > room; later = later[1:] {
			_ = os.Remove(segmentPath(l.dir, later[0])) // the agent may have been first
		}
		l.stalledAt = later[0]
		return room
	}
}

// diskShare is a part of what is free. So it shrinks for all tasks alike as the disk fills, and
// those that hold most reach it first. It leaves a server on the same disk room to take the output.
func (l *outputLog) diskShare() int64 {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(l.first.Fd()), &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	free := int64(stat.Bavail) * int64(stat.Frsize) //nolint:unconvert // it is narrower on 32-bit systems
	return max(0, free-l.reserve-l.reserve/4) / 4
}

// useSpare makes a last segment of the end of the backlog.
func (l *outputLog) useSpare() error {
	l.shortenBacklog(spareBytes)
	spare, err := os.OpenFile(filepath.Join(l.dir, spareName), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer release(spare)
	if _, err := spare.Write(l.backlog); err != nil {
		return errors.Join(err, os.Remove(spare.Name())) // no later task may find these bytes in it
	}
	last := segmentPath(l.dir, l.written)
	return errors.Join(os.Rename(spare.Name(), last), unlessGone(os.Remove(spare.Name())))
}

// finish syncs the newest segment, and returns the output's end.
func (l *outputLog) finish() Position {
	if !l.flush() {
		_ = l.useSpare() // the end that is returned shows the reader what is missing
	}
	if l.written.File > 0 {
		if err := l.file.Sync(); err != nil {
			logTrouble(err)
		}
	}
	if l.file != l.first {
		release(l.file)
	}
	return l.end
}
