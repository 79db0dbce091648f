package supervisor

import (
	"encoding/binary"
	"hash/crc32"
)

// A supervisor of the first release may still be running, or have left its output. Its frames have the header
//
//	1 (1 byte), stream (1), length (4), CRC-32 (4)
//
// in little-endian order. The CRC covers the header's first six bytes and the data.
const oldHeaderBytes = 10

// isOldFrame goes by the second byte, which is 0 in any of today's frames up to maxFrameBytes.
func isOldFrame(data []byte) bool { return len(data) > 1 && data[1] != 0 }

// parseOldFrame is frame.Parse for such a frame.
func parseOldFrame(data []byte) (stderr bool, text []byte, size int) {
	if len(data) < oldHeaderBytes || int64(binary.LittleEndian.Uint32(data[2:])) > int64(len(data)-oldHeaderBytes) {
		return false, nil, 0
	}
	size = oldHeaderBytes + int(binary.LittleEndian.Uint32(data[2:]))
	text = data[oldHeaderBytes:size:size]
	if binary.LittleEndian.Uint32(data[6:]) != crc32.Update(crc32.ChecksumIEEE(data[:6]), crc32.IEEETable, text) {
		return false, nil, 0
	}
	return Stream(data[1]) == Stderr, text, size
}
