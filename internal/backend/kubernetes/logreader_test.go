package kubernetes

import (
	"strings"
	"testing"
	"time"
)

// The times repeat and step back, and the last line has no end.
var logLines = []struct {
	millisecond int
	text        string
}{
	{0, "first\n"}, {0, "same time\n"}, {900, "\n"}, {1000, "2030-01-01T00:00:00Z looks like a time\n"}, {990, "from the other stream\n"},
	{1000, "same again\n"}, {9000, "10%\r20%\r30%\n"}, {9001, "no end"},
}

// kubeletLog is the lines from the first that has not been rotated away.
func kubeletLog(first int, since time.Time) (log, text string) {
	for _, line := range logLines[first:] {
		if at := time.Date(2030, 1, 1, 0, 0, 0, line.millisecond*1e6, time.UTC); !at.Before(since) {
			log, text = log+at.Format(time.RFC3339Nano)+" "+line.text, text+line.text
		}
	}
	return log, text
}

func TestALogResumesFromAnyByteWithNoLossOrRepeat(t *testing.T) {
	whole, want := kubeletLog(0, time.Time{})
	for cut := range len(whole) {
		before, got, position := newLogReader(0), "", int64(0)
		for i := range cut {
			if output := before.take([]byte{whole[i]}); len(output) > 0 {
				got, position = got+string(output), before.position()
			}
		}
		after := newLogReader(position)
		rest, _ := kubeletLog(0, after.since())
		got += string(after.take([]byte(rest)))
		if got != want || after.rotated {
			t.Fatalf("cut at %d, got %q", cut, got)
		}
	}
}

func TestALogResumesAfterItsStartIsRotatedAway(t *testing.T) {
	whole, _ := kubeletLog(0, time.Time{})
	before := newLogReader(0)
	before.take([]byte(whole[:strings.Index(whole, "same again")]))
	rest, want := kubeletLog(6, time.Time{})
	after := newLogReader(before.position())
	if got := string(after.take([]byte(rest))); got != want || !after.rotated {
		t.Errorf("got %q, want %q; the gap was noticed: %v", got, want, after.rotated)
	}
}

func TestTheKubeletsOwnWordsAreNotOutput(t *testing.T) {
	const log = "2030-01-01T00:00:00Z mine\nfailed to create fsnotify watcher: too many open files"
	if got := string(newLogReader(0).take([]byte(log))); got != "mine\n" {
		t.Errorf("got %q", got)
	}
}
