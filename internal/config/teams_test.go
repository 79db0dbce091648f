package config_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/pkg/events"
)

func knownTeam(name string) events.Team {
	return events.Team{Name: name, Weight: 3, Quota: map[string]int{"H100": 8, "L4": 2}, Ceiling: map[string]int{"any": 32}}
}

func TestATeamsFileChangesOnlyWhatItGives(t *testing.T) {
	teams, err := config.ReadTeams("f", []byte("teams: [{name: vision, quota: {l4: -1, a100: 4}, ceiling: {T4: 0}, max_priority: 0}]"), knownTeam)
	want := []events.Team{{
		Name: "vision", Weight: 3, Quota: map[string]int{"H100": 8, "A100": 4}, Ceiling: map[string]int{"any": 32, "T4": 0}, MaxPriority: new(0),
	}}
	if diff := cmp.Diff(want, teams); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestARefusedChangeLeavesTheTeamAsItWas(t *testing.T) {
	team := knownTeam("vision")
	_, err := config.ChangeTeam(team, events.TeamSet{Name: "vision", Quota: map[string]int{"H100": 64}})
	if diff := cmp.Diff(knownTeam("vision"), team); diff != "" || err == nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestBadTeamsAreRefused(t *testing.T) {
	for teams, want := range map[string]string{
		"":                             "there are no teams",
		"{name: fleet}":                "cannot name a team",
		"{name: a}, {name: a}":         "given twice",
		"{name: a, weight: 0}":         "weight: 0 is out of range",
		"{name: a, max_priority: 101}": "max_priority: 101 is out of range",
		"{name: a, default_time: 2h, max_time: 1h}": "above the team's max_time",
		"{name: a, ceiling: {H100: 4}}":             "H100=8 is above the ceiling H100=4",
		"{name: a, quota: {H100: -2}}":              "out of range",
		"{name: a, quota: {A100-80GB: 1}}":          "write A100",
		"{name: a, quota: {H100: 1, h100: 2}}":      "the same model",
	} {
		_, err := config.ReadTeams("f", []byte("teams: ["+teams+"]"), knownTeam)
		if err == nil || !strings.HasPrefix(err.Error(), "f:1: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", teams, err, want)
		}
	}
}

func TestAFleetFileLinksCardsInGroups(t *testing.T) {
	nodes, err := config.ReadFleet("f", []byte(
		"nodes: [{name: a, cpu: 1, memory: 1GB, gpus: [{name: A40, count: 4, linked: 2}, {name: L4}, {name: H100, count: 2, linked: 2}]}]"))
	if err != nil {
		t.Fatal(err)
	}
	var groups []int
	for _, gpu := range nodes[0].GPUs {
		groups = append(groups, gpu.LinkGroup)
	}
	if diff := cmp.Diff([]int{1, 1, 2, 2, 0, 3, 3}, groups); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func FuzzTeams(f *testing.F) {
	f.Add("teams: [{name: vision, weight: 2, limits: {H100: 8}}, {name: speech}]")
	f.Fuzz(func(t *testing.T, text string) {
		teams, err := config.ReadTeams("teams.yaml", []byte(text), func(name string) events.Team { return events.Team{Name: name} })
		if err != nil {
			documenttest.WantPlacedProblems(t, err)
		} else if len(teams) == 0 || !events.ValidName(teams[0].Name) {
			t.Errorf("the teams %+v were accepted", teams)
		}
	})
}
