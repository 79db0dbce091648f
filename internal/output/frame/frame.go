// Package frame is the form in which a task's output is kept on its host, sent, and stored.
// A frame is 1 for stdout or 2 for stderr, a big-endian 32-bit length, and the bytes.
package frame

import "encoding/binary"

// HeaderBytes is what a frame adds to its text.
const HeaderBytes = 5

const (
	stdoutKind = 1
	stderrKind = 2
)

// Append adds a frame to data.
func Append(data []byte, stderr bool, text []byte) []byte {
	kind := byte(stdoutKind)
	if stderr {
		kind = stderrKind
	}
	return append(binary.BigEndian.AppendUint32(append(data, kind), uint32(len(text))), text...)
}

// Parse reads the frame at the start of data, without copying. Its size is 0 if no whole one is there.
func Parse(data []byte) (stderr bool, text []byte, size int) {
	if len(data) < HeaderBytes || (data[0] != stdoutKind && data[0] != stderrKind) {
		return false, nil, 0
	}
	length := int64(binary.BigEndian.Uint32(data[1:]))
	if length > int64(len(data)-HeaderBytes) {
		return false, nil, 0
	}
	size = HeaderBytes + int(length)
	return data[0] == stderrKind, data[HeaderBytes:size:size], size
}
