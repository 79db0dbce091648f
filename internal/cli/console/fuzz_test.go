package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth/berth/internal/support/printable"
)

func FuzzPrintedText(f *testing.F) {
	for _, seed := range []string{"it's $(a)\x1b[2J\u202e\xff", "at 2030-01-01 12:00 UTC"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if shown := printable.Line(Localized(text)); !utf8.ValidString(shown) || strings.ContainsFunc(shown, printable.Steers) {
			t.Errorf("%q would reach the terminal", shown)
		}
		var encoded bytes.Buffer
		var decoded string
		if err := errors.Join(WriteJSON(&encoded, text), json.Unmarshal(encoded.Bytes(), &decoded)); err != nil ||
			decoded != string([]rune(text)) || strings.ContainsFunc(strings.TrimSuffix(encoded.String(), "\n"), printable.Steers) {
			t.Errorf("the JSON is %q, %v", encoded.String(), err)
		}

	})
}
