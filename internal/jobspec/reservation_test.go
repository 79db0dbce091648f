package jobspec_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/jobspec"
)

func FuzzReservations(f *testing.F) {
	f.Add("name: spring\nnodes: 2\nresources: {gpu: H100:8}\nstart: 2030-03-01 09:00\nfor: 2d\nnode_labels: {rack: r1}\n")
	f.Add(`{"name": "a", "node_names": ["n-1"], "start": "+1h", "until": "2031-01-01T00:00:00+01:00"}`)
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if asked, _, err := jobspec.ReadReservation("reservation.yaml", []byte(text), nil, now, time.FixedZone("CET", 3600)); err != nil {
			documenttest.WantPlacedProblems(t, err)
		} else if start, end, problems := jobspec.Window(&asked, now); len(problems) == 0 && (!end.After(start) || end.Sub(now) > jobspec.LongestAhead) {
			t.Errorf("a reservation from %v to %v was accepted", start, end)
		}
	})
}
