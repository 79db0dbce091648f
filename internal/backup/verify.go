package backup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/minio/highwayhash"

	"github.com/berth/berth/internal/eventlog"
)

// Verify checks every stored message but tasks' output, and changes nothing. The server itself
// would cut a file off at its first bad byte. It returns the streams that have messages.
func (f Folder) Verify() (streams []string, err error) {
	noted, err := f.readMark()
	if err != nil {
		return nil, err
	}
	folders, _ := filepath.Glob(filepath.Join(globEscaper.Replace(string(f)), "jetstream", "*", "streams", "*")) // the pattern is valid
	var logEnd uint64
	for _, folder := range folders {
		name := filepath.Base(folder)
		if name == eventlog.OutputStream || strings.HasPrefix(name, ".") { // the server hides those that it is deleting
			continue
		}
		last, err := verifyStream(name, filepath.Join(folder, "msgs"))
		if err != nil {
			return nil, f.Damaged(err)
		} else if last > 0 {
			streams = append(streams, name)
		}
		if name == eventlog.LogStream {
			logEnd = last
		}
	}
	if logEnd < noted.Sequence {
		return nil, f.Damaged(fmt.Errorf("the log ends at fact %d, and has had %d", logEnd, noted.Sequence))
	}
	return streams, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Damaged says what is wrong with the folder, and what to do about it.
func (f Folder) Damaged(cause error) error {
	return fmt.Errorf("the data in %s is damaged, and has been left as it is: %w; move that folder away, and restore a backup with berth restore", f, cause)
}

// verifyStream returns the highest sequence.
func verifyStream(name, folder string) (last uint64, err error) {
	entries, _ := os.ReadDir(folder) // a crash may have come before it was made
	var blocks []int
	for _, entry := range entries {
		if number, isBlock := strings.CutSuffix(entry.Name(), ".blk"); isBlock {
			if n, err := strconv.Atoi(number); err == nil {
				blocks = append(blocks, n)
			}
		}
	}
	slices.Sort(blocks)
	highest, faults := make([]uint64, len(blocks)+1), make([]error, len(blocks))
	var workers sync.WaitGroup
	count := min(runtime.GOMAXPROCS(0), 8)
	for first := range count {
		workers.Go(func() {
			var buffer bytes.Buffer
			for i := first; i < len(blocks); i += count {
				highest[i], faults[i] = verifyBlock(&buffer, name, folder, blocks[i], i == len(blocks)-1)
			}
		})
	}
	workers.Wait()
	return slices.Max(highest), cmp.Or(faults...)
}

func verifyBlock(buffer *bytes.Buffer, name, folder string, block int, newest bool) (highest uint64, err error) {
	path := filepath.Join(folder, strconv.Itoa(block)+".blk")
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
	whole, highest := scanBlock(data, sha256.Sum256(fmt.Appendf(nil, "%s-%d", name, block)))
	if whole < len(data) && (!newest || !isTorn(data[whole:])) {
		return 0, fmt.Errorf("%s has a bad record at byte %d", path, whole)
	}
	return highest, nil
}

// The server's record is, in little-endian order: its length with a flag for headers (4 bytes), the sequence
// with two flags (8), the time (8), the subject's length (2), the subject, the headers' length if it has any
// (4), the headers and the data, and a HighwayHash of all but the lengths (8).
const (
	headBytes, sumBytes = 22, 8
	hasHeaders          = 1 << 31
	sequenceFlags       = 3 << 62
)

func recordLength(record []byte) int { return int(binary.LittleEndian.Uint32(record) &^ hasHeaders) }

// scanBlock returns how many bytes are whole records, and their highest sequence.
func scanBlock(data []byte, key [sha256.Size]byte) (whole int, highest uint64) {
	hash, _ := highwayhash.New64(key[:]) // the key has the right length
	for rest := data; len(rest) >= headBytes; rest = data[whole:] {
		length, subjectEnd := recordLength(rest), headBytes+int(binary.LittleEndian.Uint16(rest[20:]))
		body := subjectEnd
		if binary.LittleEndian.Uint32(rest)&hasHeaders != 0 {
			body += 4
		}
		if length > len(rest) || length < body+sumBytes {
			break
		}
		hash.Reset()
		for _, part := range [][]byte{rest[4:20], rest[headBytes:subjectEnd], rest[body : length-sumBytes]} {
			hash.Write(part)
		}
		if !bytes.Equal(hash.Sum(nil), rest[length-sumBytes:length]) {
			break
		}
		whole, highest = whole+length, max(highest, binary.LittleEndian.Uint64(rest[4:])&^sequenceFlags)
	}
	return whole, highest
}

// isTorn reports whether the end of the newest file is what a crash leaves of a write that was never acknowledged.
func isTorn(rest []byte) bool {
	const longestRecord = 2 * eventlog.MaxPayload
	written := bytes.TrimRight(rest, "\x00")
	return len(written) < headBytes || (recordLength(rest) > len(written) && recordLength(rest) <= longestRecord)
}
