package telemetry

import (
	"io"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/pkg/events"
)

func TestABurstWaitsForNoReaderAndItsLinesAreAllAccountedFor(t *testing.T) {
	const burst = 10_000
	reader, writer := io.Pipe()
	l := openFactLogger(slog.New(slog.NewTextHandler(writer, nil)))
	fact := events.Event{Subject: "job-1", Time: time.Now(), Data: &events.JobAccepted{Name: "two\nlines"}}
	for range burst {
		l.add(&fact)
	}
	go func() {
		l.close()
		<-l.written
		_ = writer.Close()
	}()
	text, err := io.ReadAll(reader)
	if err != nil {
		t.Fatal(err)
	}
	logged, leftOut := strings.Count(string(text), `msg="job accepted" job=job-1 team="" name="two\nlines"`), 0
	for _, match := range regexp.MustCompile(`left_out=(\d+)`).FindAllSubmatch(text, -1) {
		count, _ := strconv.Atoi(string(match[1]))
		leftOut += count
	}
	if logged != linesAtOnce || logged+leftOut != burst {
		t.Errorf("%d lines were logged and %d left out, want %d and the rest of %d", logged, leftOut, linesAtOnce, burst)
	}
}
