package berthtest

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Flood returns a script that prints a first line, so many zeros and a last line, and how much that is.
func Flood(zeros int) (script string, total int) {
	return fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", zeros), zeros + len("first\nlast\n")
}

var gapNote = regexp.MustCompile(`(\d+) bytes of output.* are missing here`)

// Missing adds up the gaps that a command has told of.
func (r Result) Missing() (total int) {
	for _, note := range gapNote.FindAllStringSubmatch(r.Stderr, -1) {
		size, _ := strconv.Atoi(note[1]) // they are digits
		total += size
	}
	return total
}

// ExpectEnds checks that a Flood has its first and last lines, and that each byte is printed or said to be missing.
func (r Result) ExpectEnds(t testing.TB, total int) {
	t.Helper()
	if !strings.HasPrefix(r.Stdout, "first\n") || !strings.HasSuffix(r.Stdout, "last\n") {
		t.Errorf("the output goes from %.9q to %q", r.Stdout, r.Stdout[max(0, len(r.Stdout)-9):])
	}
	if len(r.Stdout)+r.Missing() != total {
		t.Errorf("of %d bytes, %d are printed and %d said to be missing: %s", total, len(r.Stdout), r.Missing(),
			tail(r.Stderr))
	}
}
