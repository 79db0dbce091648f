package config_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

func FuzzTeamsReservationsAndArrivals(f *testing.F) {
	f.Add("teams: [{name: vision, weight: 2, limits: {H100: 8}}, {name: speech}]")
	f.Add("name: spring\nnodes: 2\nresources: {gpu: H100:8}\nstart: 2030-03-01 09:00\nfor: 2d\nnode_labels: {rack: r1}\n")
	f.Add(`{"name": "a", "node_names": ["n-1"], "start": "+1h", "until": "2031-01-01T00:00:00+01:00"}`)
	f.Add(`{"at": 1.5, "duration": 60, "team": "a", "spec": {"nodes": 2, "resources": {"gpu": "T4:0.5"}}}`)
	f.Add(`{"at": 0, "reservation": {"name": "a", "nodes": 1, "for": "1h"}}`)
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		teams, err := config.ReadTeams("teams.yaml", []byte(text), func(name string) events.Team { return events.Team{Name: name} })
		if err != nil {
			wantPlacedProblems(t, err)
		} else if len(teams) == 0 || !events.ValidName(teams[0].Name) {
			t.Errorf("the teams %+v were accepted", teams)
		}

		if asked, _, err := jobspec.ReadReservation("reservation.yaml", []byte(text), nil, now, time.FixedZone("CET", 3600)); err != nil {
			wantPlacedProblems(t, err)
		} else if start, end, problems := jobspec.Window(&asked, now); len(problems) == 0 && (!end.After(start) || end.Sub(now) > jobspec.LongestAhead) {
			t.Errorf("a reservation from %v to %v was accepted", start, end)
		}

		if arrival, err := jobspec.ReadArrival(document.Position{Origin: "jobs.jsonl", Line: 1}, []byte(text)); err != nil {
			wantPlacedProblems(t, err)
		} else if *arrival.At < 0 || (arrival.Spec == nil) == (arrival.Reservation == nil) {
			t.Errorf("the arrival %+v was accepted", arrival)
		}
	})
}
