package supervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// The output file is a row of frames. Each has a header
//
//	version (1 byte), stream (1), length (4), CRC-32 (4)
//
// in little-endian order, and then its data. The CRC covers the header's first
// six bytes and the data.
const (
	headerBytes   = 10
	maxFrameBytes = 64 << 10 // of data
)

var (
	errTorn    = errors.New("incomplete frame")
	errDamaged = errors.New("damaged frame")
)

func appendFrame(buffer []byte, stream Stream, data []byte) []byte {
	start := len(buffer)
	buffer = append(buffer, formatVersion, byte(stream))
	buffer = binary.LittleEndian.AppendUint32(buffer, uint32(len(data)))
	buffer = binary.LittleEndian.AppendUint32(buffer, frameChecksum(buffer[start:], data))
	return append(buffer, data...)
}

func frameChecksum(header, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(header[:6]), crc32.IEEETable, data)
}

// parseFrame reads the frame at the start of buffer, without copying its data.
func parseFrame(buffer []byte) (Chunk, error) {
	if isEnd(buffer) {
		return Chunk{}, errTorn
	}
	version, stream, length := int(buffer[0]), Stream(buffer[1]), binary.LittleEndian.Uint32(buffer[2:])
	if version != formatVersion || (stream != Stdout && stream != Stderr) || length > maxFrameBytes {
		return Chunk{}, errDamaged
	}
	end := headerBytes + int(length)
	if end > len(buffer) {
		return Chunk{}, errTorn
	}
	data := buffer[headerBytes:end:end]
	if binary.LittleEndian.Uint32(buffer[6:]) == frameChecksum(buffer, data) {
		return Chunk{Stream: stream, Data: data}, nil
	}
	if isEnd(buffer[end:]) {
		return Chunk{}, errTorn
	}
	return Chunk{}, errDamaged
}

// isEnd says whether no frame starts here. A power cut can leave zeros in place
// of the end of a file, from any byte of a header on.
func isEnd(buffer []byte) bool {
	return len(buffer) < headerBytes || bytes.Count(buffer[2:headerBytes], []byte{0}) == headerBytes-2
}

// readFrames implements Task.ReadOutput for a file of the given size.
func readFrames(file io.ReaderAt, size, offset int64, maxBytes int) ([]Chunk, int64, error) {
	if offset < 0 {
		return nil, offset, fmt.Errorf("negative offset %d", offset)
	}
	if offset >= size {
		return nil, offset, nil
	}
	// A short window is widened only if it holds no whole frame. The wide one
	// reaches the next header too, which tells a torn frame from a damaged one.
	const wide = maxFrameBytes + 2*headerBytes
	chunks, next, err := readWindow(file, offset, min(size-offset, int64(max(maxBytes, 0))))
	if next == offset && int64(maxBytes) < min(size-offset, wide) {
		if chunks, next, err = readWindow(file, offset, min(size-offset, wide)); len(chunks) > 1 {
			chunks, next = chunks[:1], offset+headerBytes+int64(len(chunks[0].Data))
		}
	}
	if next > offset || errors.Is(err, errTorn) {
		return chunks, next, nil
	}
	return nil, offset, fmt.Errorf("at byte %d: %w", offset, err)
}

// readWindow returns the frames in a part of the file, and why there are no more.
func readWindow(file io.ReaderAt, offset, length int64) ([]Chunk, int64, error) {
	buffer := make([]byte, length)
	n, err := file.ReadAt(buffer, offset)
	if err != nil && err != io.EOF {
		return nil, offset, err
	}
	var chunks []Chunk
	for used := 0; ; {
		chunk, err := parseFrame(buffer[used:n])
		if err != nil {
			return chunks, offset + int64(used), err
		}
		chunks = append(chunks, chunk)
		used += headerBytes + len(chunk.Data)
	}
}
