package console

import (
	"errors"
	"strings"
	"testing"
)

func TestUsersTextCannotSteerATerminal(t *testing.T) {
	var out strings.Builder
	a := &App{System: System{Out: &out, Err: &out}}
	const hostile = "a\x1b[2J\r\u202eb"
	a.Table("", [][]string{{hostile + "\n", "next\tcell"}})
	a.Report(errors.New(hostile))
	if text := out.String(); strings.ContainsAny(text, "\x1b\r\u202e\t") || strings.Count(text, "\n") != 2 {
		t.Errorf("printed %q", text)
	}
}
