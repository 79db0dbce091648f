package eventlog

import (
	"slices"
	"strconv"
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestAnIndexThatTheTrimHasPassedStaysInStep(t *testing.T) {
	index := new(Log).NewIndex()
	index.dropThrough(2) // while its cursor still has those facts
	for sequence := uint64(1); sequence <= 4; sequence++ {
		fact := events.Event{Sequence: sequence, Subject: strconv.FormatUint(sequence, 10), Data: &events.JobWaiting{}}
		if err := index.add(Fact{Event: fact}); err != nil {
			t.Fatal(err)
		}
	}
	if found, _ := index.candidates(Search{Subjects: []string{"3"}}, 2, 4); !slices.Equal(found, []uint64{3}) {
		t.Errorf("the search for fact 3 found %v", found)
	}
}
