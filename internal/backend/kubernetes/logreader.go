package kubernetes

import (
	"bytes"
	"time"
)

// A kubelet serves a log from a time, not from an offset, and rotates its start away. Lines
// can share a time, and those of stdout and stderr can be slightly out of order. So a position
// is the latest second that a line has had, and the bytes since the first line with that second.
const (
	countBits = 30
	maxCount  = 1<<countBits - 1
	maxSecond = 1<<(63-countBits) - 1
	// disorder is how far a line's time can lie behind that of one before it.
	disorder = 2 * time.Second
	// maxStampBytes is the length of a time with nanoseconds and a zone, and a space.
	maxStampBytes = len(time.RFC3339Nano) + 1
)

// logReader strips the timestamps from a log's lines, and drops all that comes before a position.
type logReader struct {
	from          int64
	second, count int64
	stamp         []byte // the start of a line, until its time is whole
	// foreign marks a line without a timestamp, which is the kubelet's own and not the task's.
	inLine, foreign bool
	// rotated says that the log now begins after the line that was read last.
	rotated bool
}

func newLogReader(from int64) *logReader { return &logReader{from: from} }

func (r *logReader) position() int64 { return r.second<<countBits | min(r.count, maxCount) }

// since is the time from which to ask for the log, or zero for all of it.
func (r *logReader) since() time.Time {
	if r.from == 0 {
		return time.Time{}
	}
	return time.Unix(r.from>>countBits, 0).Add(-disorder)
}

// take returns the new output in the next bytes of the log.
func (r *logReader) take(data []byte) (output []byte) {
	for len(data) > 0 {
		if !r.inLine {
			data = r.takeStamp(data)
			continue
		}
		text := data
		end := bytes.IndexByte(data, '\n')
		if end >= 0 {
			text = data[:end+1]
			r.inLine = false
		}
		data = data[len(text):]
		if !r.foreign {
			known := min(max(0, r.from-r.position()), int64(len(text)))
			output = append(output, text[known:]...)
			r.count = r.count + int64(len(text))
		}
	}
	return output
}

func (r *logReader) takeStamp(data []byte) (rest []byte) {
	end := bytes.IndexAny(data, " \n")
	if end < 0 {
		r.stamp = append(r.stamp, data[:min(len(data), maxStampBytes-len(r.stamp))]...)
		return nil
	}
	stamp := append(r.stamp, data[:min(end, maxStampBytes-len(r.stamp))]...)
	at, err := time.Parse(time.RFC3339Nano, string(stamp))
	r.stamp = r.stamp[:0]
	r.inLine = data[end] == ' '
	r.foreign = err != nil || len(stamp) == maxStampBytes || at.Unix() > maxSecond
	if !r.foreign && at.Unix() > r.second {
		r.rotated = r.rotated || (r.from > 0 && r.second == 0 && at.Unix() > r.from>>countBits)
		r.second = at.Unix()
		r.count = 0
	}
	return data[end+1:]
}
