package lepton

import (
	"reflect"
	"testing"
	"time"

	"github.com/berth/berth/internal/backend/polling"
)

func TestLinesOfOneTimeAreNumberedAlikeInEveryRead(t *testing.T) {
	at := time.Unix(100, 0)
	out, err := polling.Line{Text: []byte("out\n"), At: at}, polling.Line{Text: []byte("err\n"), At: at, Stderr: true}
	if a, b := numbered([]polling.Line{out, err}), numbered([]polling.Line{err, out}); !reflect.DeepEqual(a, b) {
		t.Errorf("the order of the streams decides: %v and %v", a, b)
	}

	page := []polling.Line{{Text: []byte("earlier\n"), At: at.Add(-time.Millisecond)}}
	for len(page) < linesPerPage {
		page = append(page, err)
	}
	if lines := numbered(page); len(lines) != 1 {
		t.Errorf("a full page gave %d lines, with some of a time whose others it may lack", len(lines))
	}
}
