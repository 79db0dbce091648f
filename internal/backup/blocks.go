package backup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/internal/eventlog/streams"
)

// This file alone reads the NATS server's message blocks. Their format is private to the server, and may change
// with any version.

// provenServers are the versions of nats-server whose files this code is known to read correctly. Verify judges no
// file that another version has written. TestTheLinkedServerIsProven fails after an upgrade, and says what to do.
var provenServers = []string{"2.15.3"}

// errUnknownForm marks files that the server has written in a form which this code does not read.
var errUnknownForm = errors.New("they are compressed or encrypted")

// A record is, in little-endian order: its length with a flag for headers (4 bytes), the sequence with two flags
// (8), the time (8), the subject's length (2), the subject, the headers' length if it has any (4), the headers and
// the data, and a HighwayHash of all but the lengths (8).
const (
	sequenceAt      = 4
	subjectLengthAt = 20
	headBytes       = 22
	sumBytes        = 8
	hasHeaders      = 1 << 31
	sequenceFlags   = 3 << 62
)

// compressedMagic begins a block that the server has compressed with S2.
const compressedMagic = "cmp\x01"

// verifyStream checks the folder of one stream, and returns its highest sequence.
func verifyStream(folder string) (last uint64, err error) {
	if _, err := os.Stat(filepath.Join(folder, server.JetStreamMetaFileKey)); err == nil {
		return 0, errUnknownForm
	}
	blocks := listBlocks(folder)
	ends := make([]uint64, len(blocks))
	faults := make([]error, len(blocks))
	// A full log is hundreds of megabytes, which each start has to read.
	workers := min(runtime.GOMAXPROCS(0), 8)
	var running sync.WaitGroup
	for first := range workers {
		running.Go(func() {
			var buffer bytes.Buffer
			for i := first; i < len(blocks); i += workers {
				ends[i], faults[i] = verifyBlock(&buffer, folder, blocks[i], i == len(blocks)-1)
			}
		})
	}
	running.Wait()
	for i, fault := range faults {
		if fault != nil && !errors.Is(fault, errUnknownForm) {
			return 0, fault // damage counts even beside a block that cannot be judged
		}
		last = max(last, ends[i])
	}
	return last, cmp.Or(faults...)
}

// listBlocks returns the numbers of a stream's blocks in order.
func listBlocks(folder string) (blocks []int) {
	entries, _ := os.ReadDir(filepath.Join(folder, "msgs")) // a crash may have come before it was made
	for _, entry := range entries {
		name, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		if number, err := strconv.Atoi(name); isBlock && err == nil {
			blocks = append(blocks, number)
		}
	}
	slices.Sort(blocks)
	return blocks
}

func verifyBlock(buffer *bytes.Buffer, folder string, block int, newest bool) (highest uint64, err error) {
	path := filepath.Join(folder, "msgs", strconv.Itoa(block)+".blk")
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	buffer.Reset()
	if _, err := buffer.ReadFrom(file); err != nil {
		return 0, err
	}
	data := buffer.Bytes()
	key := sha256.Sum256(fmt.Appendf(nil, "%s-%d", filepath.Base(folder), block))
	whole, highest := scanBlock(data, key)
	switch {
	case whole == 0 && bytes.HasPrefix(data, []byte(compressedMagic)):
		return 0, errUnknownForm
	case whole < len(data) && (!newest || !isTorn(data[whole:])):
		return 0, fmt.Errorf("%s has a bad record at byte %d", path, whole)
	}
	return highest, nil
}

func recordLength(record []byte) int { return int(binary.LittleEndian.Uint32(record) &^ hasHeaders) }

// scanBlock returns how many bytes are whole records, and their highest sequence.
func scanBlock(data []byte, key [sha256.Size]byte) (whole int, highest uint64) {
	hash, _ := highwayhash.New64(key[:]) // the key has the right length
	for len(data)-whole >= headBytes {
		record := data[whole:]
		length := recordLength(record)
		subjectEnd := headBytes + int(binary.LittleEndian.Uint16(record[subjectLengthAt:]))
		body := subjectEnd
		if binary.LittleEndian.Uint32(record)&hasHeaders != 0 {
			body += 4
		}
		if length > len(record) || length < body+sumBytes {
			break
		}
		hash.Reset()
		hash.Write(record[sequenceAt:subjectLengthAt])
		hash.Write(record[headBytes:subjectEnd])
		hash.Write(record[body : length-sumBytes])
		if !bytes.Equal(hash.Sum(nil), record[length-sumBytes:length]) {
			break
		}
		whole += length
		highest = max(highest, binary.LittleEndian.Uint64(record[sequenceAt:])&^sequenceFlags)
	}
	return whole, highest
}

// isTorn reports whether the end of the newest block is what a crash leaves of a write that was never acknowledged.
func isTorn(rest []byte) bool {
	const longestRecord = 2 * streams.MaxPayload
	written := bytes.TrimRight(rest, "\x00")
	return len(written) < headBytes || (recordLength(rest) > len(written) && recordLength(rest) <= longestRecord)
}
