package docker

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/moby/moby/api/types/jsonstream"
)

func FuzzOutputAndProgress(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x03a\nb\x02\x00\x00\x00\x00\x00\x00\x01c"), uint8(10))
	f.Add([]byte(`{"id":"a","status":"Downloading","progressDetail":{"current":5,"total":9}}{"id":"a","status":"Pull complete"}`), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, cut uint8) {
		var both bytes.Buffer
		_ = split(bytes.NewReader(data), &both, &both)
		if both.Len() > len(data) {
			t.Errorf("%d bytes of frames gave %d of output", len(data), both.Len())
		}

		// The daemon sends a part, and after a restart all from the start.
		var passed bytes.Buffer
		stdout := &relay{to: &passed}
		for _, part := range [][]byte{data[:min(int(cut), len(data))], data} {
			frame := append(binary.BigEndian.AppendUint32([]byte{1, 0, 0, 0}, uint32(len(part))), part...)
			if err := split(bytes.NewReader(frame), stdout, nil); err != nil {
				t.Fatal(err)
			}
			stdout.rewind()
		}
		if !bytes.Equal(passed.Bytes(), data) {
			t.Errorf("%q was passed on", passed.Bytes())
		}

		progress := layers{}
		for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
			var message jsonstream.Message
			if decoder.Decode(&message) != nil {
				break
			}
			if text := progress.after(message); len(text) > 200 || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("the progress is %q", text)
			}
		}

	})
}
