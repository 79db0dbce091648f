package sim

import (
	"testing"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/document/documenttest"
)

func FuzzJobLines(f *testing.F) {
	f.Add(`{"at": 1.5, "duration": 60, "team": "a", "spec": {"nodes": 2, "resources": {"gpu": "T4:0.5"}}}`)
	f.Add(`{"at": 0, "reservation": {"name": "a", "nodes": 1, "for": "1h"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if arrival, err := readJobLine(document.Position{Origin: "jobs.jsonl", Line: 1}, []byte(text)); err != nil {
			documenttest.WantPlacedProblems(t, err)
		} else if *arrival.At < 0 || (arrival.Spec == nil) == (arrival.Reservation == nil) {
			t.Errorf("the arrival %+v was accepted", arrival)
		}
	})
}
