package console

import (
	"strings"
	"testing"
)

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

func FuzzShellWord(f *testing.F) {
	f.Add("it's $(a)\x1b[2J\u202e\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if word, plain := unquote(ShellWord(text)); word != text || !plain {
			t.Errorf("a shell would not read %s as it was given", ShellWord(text))
		}
	})
}
