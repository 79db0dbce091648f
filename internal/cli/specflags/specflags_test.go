package specflags

import (
	"strings"
	"testing"
)

func FuzzJobReferences(f *testing.F) {
	f.Add("grid[1,4],a,b[0-20:5]")
	f.Fuzz(func(t *testing.T, text string) {
		if joined := strings.Join(splitReferences(text), ","); joined != text {
			t.Errorf("the references come to %q", joined)
		}
	})
}
