package polling

import (
	"bytes"
	"testing"
)

func FuzzCutEnding(f *testing.F) {
	const mark = "berth-end-0123abcd "
	for _, seed := range []string{"plain\n", mark + "exited 0\n", "no end" + mark + "timeout 143\n", mark + "$berth_how $code\n", mark + "exited 256\n", mark + "stopped -1\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		kept, end := cutExitLine(Line{Text: text}, []byte(mark))
		switch {
		case end == nil && !bytes.Equal(kept, text):
			t.Errorf("only %q is kept of a line without an ending", kept)
		case end != nil && (!bytes.HasPrefix(text, append(bytes.Clone(kept), mark...)) || end.code < 0 || end.code > 255):
			t.Errorf("got %q and the ending %+v", kept, end)
		}
	})
}
