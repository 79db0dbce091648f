package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzFlagValuesAndPrintedText(f *testing.F) {
	for _, seed := range []string{"0-99%10", "1,4,7", "0-20:5", "2147483647", "3,3", "H100=8 any:none", "it's $(a)\x1b[2J\u202e\xff", "at 2030-01-01 12:00 UTC"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if joined := strings.Join(splitReferences(text), ","); joined != text {
			t.Errorf("the references come to %q", joined)
		}
		limits, _ := parseLimits("--limit", strings.Fields(text))
		for model, count := range limits {
			if count < -1 {
				t.Errorf("%s has the limit %d", model, count)
			}
		}
		if shown := printable(localized(text)); !utf8.ValidString(shown) || strings.ContainsFunc(shown, steers) {
			t.Errorf("%q would reach the terminal", shown)
		}
		var encoded bytes.Buffer
		var decoded string
		if err := errors.Join(newEncoder(&encoded).Encode(text), json.Unmarshal(encoded.Bytes(), &decoded)); err != nil ||
			decoded != string([]rune(text)) || strings.ContainsFunc(strings.TrimSuffix(encoded.String(), "\n"), steers) {
			t.Errorf("the JSON is %q, %v", encoded.String(), err)
		}
		if word, plain := unquote(shellQuote(text)); word != text || !plain {
			t.Errorf("a shell would not read %s as it was given", shellQuote(text))
		}
	})
}

// unquote reads a word as sh does. It is plain if nothing in it has a meaning of its own.
func unquote(text string) (word string, plain bool) {
	var read []byte
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\'':
			quoted = !quoted
		case !quoted && c == '\\' && i+1 < len(text):
			i++
			read = append(read, text[i])
		case !quoted && (c <= ' ' || strings.IndexByte("\"$`|&;<>()*?[]{}#~!\\", c) >= 0):
			return "", false
		default:
			read = append(read, c)
		}
	}
	return string(read), !quoted
}
