package admission

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// An expiry costs as much as the jobs that stay, so a limit may be passed by this part of it.
const expirySlack = 20

const (
	// mostEndedBytes bounds the specs of ended jobs, which their count alone does not.
	mostEndedBytes = int64(512 * events.MB)
	// mostSummaryBytes bounds what outlasts the details. It has room for half a million keys.
	mostSummaryBytes = int64(256 * events.MB)
)

// Expire returns the fact that forgets the jobs which retention no longer covers, if one is due,
// or else when one will be. It is intake's, so that no key or dependency goes between a verdict and its fact.
func Expire(st *state.State, now time.Time) (facts []events.Event, wake time.Time) {
	history, weight := st.History(), st.HistoryWeight()
	if len(history) == 0 {
		return nil, time.Time{}
	}
	kept := int64(st.Policy.Retention.Jobs)
	age := time.Duration(st.Policy.Retention.Age)
	due := history[0].AsEnded().At.Add(age + age/expirySlack)
	isPast := func(amount, limit int64) bool { return amount > limit+limit/expirySlack }
	if due.After(now) && !isPast(weight.Jobs, kept) && !isPast(weight.SpecBytes, mostEndedBytes) &&
		!isPast(weight.SummaryBytes, mostSummaryBytes) {
		return nil, due
	}

	before := now.UTC().Add(-age)
	borders := map[string]events.TeamExpiry{}
	byTeam := map[string]*teamHistory{}
	for _, entry := range history {
		ended := entry.AsEnded()
		// Writers' clocks differ a little, so this may be off by the jobs of that moment.
		if !ended.At.After(before) && len(byTeam) == 0 {
			borders[ended.Team] = events.TeamExpiry{Summaries: ended.Sequence}
			continue
		}
		team := byTeam[ended.Team]
		if team == nil {
			team = &teamHistory{}
			byTeam[ended.Team] = team
		}
		team.entries = append(team.entries, entry)
		team.Add(ended.Weight, +1)
	}
	dropDetails := func(border *events.TeamExpiry, through uint64) { border.Details = max(border.Details, through) }
	dropAll := func(border *events.TeamExpiry, through uint64) { border.Summaries = through }
	trim(byTeam, kept, func(w state.Weight) int64 { return w.Jobs }, borders, dropDetails)
	trim(byTeam, mostEndedBytes, func(w state.Weight) int64 { return w.SpecBytes }, borders, dropDetails)
	trim(byTeam, mostSummaryBytes, func(w state.Weight) int64 { return w.SummaryBytes }, borders, dropAll)
	expired := &events.HistoryExpired{Through: st.OldestDetails(borders) - 1, Before: before, Teams: borders}
	return []events.Event{{Team: events.FleetTeam, Subject: "jobs", Data: expired}}, time.Time{}
}

type teamHistory struct {
	entries []*state.Entry
	state.Weight
}

// trim takes the oldest of whichever team keeps most, until all teams together are within a limit.
// So a team loses nothing to another that keeps more.
func trim(
	byTeam map[string]*teamHistory,
	limit int64,
	amount func(state.Weight) int64,
	borders map[string]events.TeamExpiry,
	drop func(*events.TeamExpiry, uint64),
) {
	teams := slices.Sorted(maps.Keys(byTeam))
	totals := make([]int64, len(teams))
	dropped := make([]int, len(teams))
	var total int64
	for i, team := range teams {
		totals[i] = amount(byTeam[team].Weight)
		total += totals[i]
	}
	for total > limit {
		most := slices.Index(totals, slices.Max(totals))
		var oldest state.Ended
		for ; amount(oldest.Weight) == 0; dropped[most]++ {
			oldest = byTeam[teams[most]].entries[dropped[most]].AsEnded()
		}
		totals[most] -= amount(oldest.Weight)
		total -= amount(oldest.Weight)
		border := borders[oldest.Team]
		drop(&border, oldest.Sequence)
		borders[oldest.Team] = border
	}
}
