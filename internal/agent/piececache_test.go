package agent

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

func TestTheCacheFetchesOnlyWhatItLacks(t *testing.T) {
	cache := &pieceCache{folder: filepath.Join(t.TempDir(), "pieces")}
	fetches := 0
	fetch := func(context.Context, events.Piece) ([]byte, error) {
		fetches++
		return []byte("text"), nil
	}
	expect := func(when, user string, want int) {
		t.Helper()
		data, err := cache.around(user, fetch)(t.Context(), files.PieceOf([]byte("text")))
		if err != nil || string(data) != "text" || fetches != want {
			t.Errorf("%s: got %q and %v after %d fetches, want %d", when, data, err, fetches, want)
		}
	}
	expect("at first", "ada", 1)
	expect("again", "ada", 1)
	cached, _ := filepath.Glob(filepath.Join(cache.folder, "*"))
	if err := os.WriteFile(cached[0], []byte("te"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect("after damage", "ada", 2)
	expect("for another user", "bob", 3)
	if room := cache.trim(8); room != 4 {
		t.Errorf("a trim of two pieces to 8 bytes leaves room for %d", room)
	}
}
