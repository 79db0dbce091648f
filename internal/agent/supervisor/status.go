package supervisor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"github.com/berth/berth/internal/support/json"
)

// The status file is a row of slots for the task's progress, and then its first record, which
// has no fixed length. Each holds one line
//
//	berth-status VERSION MARK CRC32 JSON
//
// The first record names the folder's task, and the last intact slot with its mark counts. The
// slots are allocated beforehand and a task writes each once, so a full disk cannot refuse a
// record and a torn write cannot harm an earlier one.
const (
	statusMagic = "berth-status"
	slotBytes   = 4096
	// A task can be launched, running, timed out, stopped, exited and ended.
	slotCount     = 6
	firstRecordAt = slotCount * slotBytes
)

var (
	errNewerFormat    = errors.New("written by a newer berth")
	errBadFirstRecord = errors.New("the record of its task is damaged")
)

// firstRecord names a folder's task. It is on disk before the task is handed over.
type firstRecord struct {
	record
	Label json.RawMessage `json:"label,omitempty"`
}

// line is a line of the status file whose checksum has yet to be checked.
type line struct{ mark, checksum, body []byte }

func writeLine(file io.WriterAt, offset int64, mark string, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		_, err = file.WriteAt(
			fmt.Appendf(nil, "%s %d %s %s %s\n", statusMagic, formatVersion, mark, checksumText(body), body), offset)
	}
	return err
}

// splitLine returns the zero line for a text that does not begin with one.
func splitLine(text []byte) (line, error) {
	text, _, _ = bytes.Cut(text, []byte("\n"))
	fields := bytes.SplitN(text, []byte(" "), 5)
	if len(fields) < 2 || string(fields[0]) != statusMagic {
		return line{}, nil
	}
	if version, _ := strconv.Atoi(string(fields[1])); version > formatVersion {
		return line{}, fmt.Errorf("%w (format %d, and this one reads up to %d): upgrade the agent", errNewerFormat,
			version, formatVersion)
	} else if version < 1 || len(fields) < 5 {
		return line{}, nil
	}
	return line{fields[2], fields[3], fields[4]}, nil
}

func (l line) decode(into any) (intact bool) {
	return string(l.checksum) == checksumText(l.body) && json.Unmarshal(l.body, into) == nil
}

func checksumText(body []byte) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(body))
}

// append writes r to the next free slot. After a failure that slot is still free.
func (r *record) append(file io.WriterAt) error {
	r.Error = shorten(r.Error)
	slot := min(r.nextSlot, slotCount-1)
	err := writeLine(file, int64(slot)*slotBytes, r.Mark, r)
	if err == nil {
		r.nextSlot = slot + 1
	}
	return err
}

// latest returns the task's last intact record, or r if the file has none after it.
func (r record) latest(file io.ReaderAt) (record, error) {
	buffer := make([]byte, slotBytes)
	for slot := slotCount - 1; slot >= min(r.nextSlot, slotCount-1); slot-- {
		n, err := file.ReadAt(buffer, int64(slot)*slotBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return r, err
		}
		stored, err := splitLine(buffer[:n])
		if err != nil {
			return r, err
		}
		found := (record{nextSlot: slot + 1})
		if string(stored.mark) == r.Mark && stored.decode(&found) && found.Mark == r.Mark {
			return found, nil
		}
	}
	return r, nil
}

// readStatus returns the first record with the task's latest record, or zero if the folder is vacant.
func readStatus(file io.ReaderAt) (found firstRecord, err error) {
	text, err := bufio.NewReader(io.NewSectionReader(file, firstRecordAt, math.MaxInt32)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return firstRecord{}, err
	} else if len(text) == 0 || text[0] == 0 {
		return firstRecord{}, nil
	}
	stored, err := splitLine(text)
	if err != nil {
		return firstRecord{}, err
	}
	if stored.decode(&found) {
		found.record, err = found.latest(file)
		return found, err
	}
	// A power failure can tear an first record only before its sync, and so before any progress.
	progress, err := record{Mark: string(stored.mark)}.latest(file)
	if err == nil && (progress.Mark == "" || progress.nextSlot > 0) {
		err = errBadFirstRecord
	}
	return firstRecord{}, err
}

// loadStatus is readStatus for a folder. One without the file is vacant.
func loadStatus(dir string) (firstRecord, error) {
	file, err := os.Open(filepath.Join(dir, statusName))
	if errors.Is(err, os.ErrNotExist) {
		return firstRecord{}, nil
	} else if err != nil {
		return firstRecord{}, err
	}
	defer release(file)
	found, err := readStatus(file)
	if err != nil {
		return firstRecord{}, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	return found, nil
}

// ReadLabel decodes the Label of the task in a supervisor's folder, unless the folder is vacant.
func ReadLabel(dir string, into any) (occupied bool, err error) {
	found, err := loadStatus(dir)
	if err != nil || found.Mark == "" {
		return false, err
	}
	return true, json.Unmarshal(found.Label, into)
}
