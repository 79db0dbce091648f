package supervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/output/frame"
)

func frames(texts ...string) (file []byte) {
	for _, text := range texts {
		file = frame.Append(file, false, []byte(text))
	}
	return file
}

// readAll follows a folder's files as the agent does, and returns their text with [N] for each gap.
func readAll(t *testing.T, files map[string][]byte, known record) (text string) {
	t.Helper()
	task := newTask(t.TempDir(), known)
	for name, content := range files {
		if err := os.WriteFile(task.path(name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for at := (Position{}); ; {
		batch, err := task.ReadOutput(at, 1)
		if err != nil {
			t.Fatal(err)
		} else if batch.To == at {
			return text
		}
		if batch.From != at {
			text += fmt.Sprintf("[%d]", batch.From.Bytes-at.Bytes)
		}
		for _, chunk := range batch.Chunks {
			text += string(chunk.Data)
		}
		at = batch.To
	}
}

func TestReadingCountsWhatIsMissing(t *testing.T) {
	long := strings.Repeat("b", maxFrameBytes)
	old := "\x01\x01\x03\x00\x00\x00"
	old += string(binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(old+"old")))) + "old"
	type files = map[string][]byte
	for name, c := range map[string]struct {
		files files
		known record
		want  string
	}{
		"the largest frame":   {files: files{"output": frames("a", long, "c")}, want: "a" + long + "c"},
		"a torn frame":        {files: files{"output": frames("one", "two")[:14]}, want: "one"},
		"zeros at the end":    {files: files{"output": append(frames("one"), make([]byte, 99)...)}, want: "one"},
		"segments in a row":   {files: files{"output": frames("one"), "output.8.3": frames("two")}, want: "onetwo"},
		"a segment is gone":   {files: files{"output": frames("one"), "output.100.50": frames("two")}, want: "one[47]two"},
		"a segment is torn":   {files: files{"output": frames("one", "two")[:14], "output.16.6": frames("x")}, want: "one[3]x"},
		"the end had no room": {files{"output": frames("one")}, record{OutputEnd: Position{100, 50}}, "one[47]"},
		"the first release's": {files{"output": []byte(old + old)}, record{Note: "!", NoteOffset: 26}, "oldold!"},
	} {
		if got := readAll(t, c.files, c.known); got != c.want {
			t.Errorf("%s: got %.40q, want %.40q", name, got, c.want)
		}
	}
}

func FuzzReadFrames(f *testing.F) {
	f.Add(frames("one", "two", "three"))
	f.Add([]byte{1, 1, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, file []byte) {
		if read := readAll(t, map[string][]byte{"output": file}, record{}); len(read) > len(file) {
			t.Fatalf("read %q, which is not in the file", read)
		}
	})
}

func TestTornRecordLeavesTheOneBefore(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), statusName))
	if err != nil {
		t.Fatal(err)
	}
	defer release(file)
	stored := record{Mark: "m", ExitCode: new(0)}
	err = stored.append(file)
	stored.Final, stored.Error = true, strings.Repeat("\x01", 2*slotBytes)
	if err := errors.Join(err, stored.append(file)); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	for hole := slotBytes; hole <= len(content); hole++ {
		torn := append(bytes.Clone(content), 0)
		torn[hole] = 0
		got, err := record{Mark: "m"}.latest(bytes.NewReader(torn))
		if err != nil || got.ExitCode == nil || got.Final != (hole == len(content)) {
			t.Fatalf("a hole at byte %d gave %+v, %v", hole, got, err)
		}
	}
}

func TestABrokenOpeningIsRefusedOnceItsTaskHasBeenLaunched(t *testing.T) {
	for progressOf, want := range map[string]error{"earlier": nil, "this": errBadFirstRecord} {
		file, err := os.Create(filepath.Join(t.TempDir(), statusName))
		if err != nil {
			t.Fatal(err)
		}
		defer release(file)
		progress := record{Mark: progressOf, Final: true}
		if err := errors.Join(progress.append(file), writeLine(file, firstRecordAt, "this", record{Mark: "this", Unlaunched: true})); err != nil {
			t.Fatal(err)
		}
		if got, err := readStatus(file); err != nil || got.Mark != "this" || got.Final != (progressOf == "this") {
			t.Errorf("with the progress of %s task, got %+v, %v", progressOf, got, err)
		}
		for _, test := range []struct {
			at   int64
			want error
		}{{40, want}, {0, errBadFirstRecord}} {
			if _, err := file.WriteAt([]byte("?"), firstRecordAt+test.at); err != nil {
				t.Fatal(err)
			}
			if got, err := readStatus(file); !errors.Is(err, test.want) || got.Mark != "" {
				t.Errorf("with the progress of %s task, a wrong byte at %d gave %+v, %v", progressOf, test.at, got, err)
			}
		}
	}
}
