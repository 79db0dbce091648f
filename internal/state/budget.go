package state

import (
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// MonthOf returns the bounds of the month in which a budget counts, which is UTC's.
func MonthOf(now time.Time) (start, end time.Time) {
	year, month, _ := now.UTC().Date()
	start = time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	return start, start.AddDate(0, 1, 0)
}

// PriceOf is what tasks cost an hour on machines that have a price of their own.
func PriceOf(tasks []events.Task) (price events.Price) {
	for i := range tasks {
		price += tasks[i].Price
	}
	return price
}

// Paying returns a team's jobs that are on machines with a price, oldest first.
func (s *State) Paying(team string) []*Job { return oldestFirst(s.Team(team).paying) }

// MayOverspend reports whether any team with a budget is paying for machines.
func (s *State) MayOverspend() bool {
	return slices.ContainsFunc(s.limited, func(team *Team) bool { return team.Budget != nil && len(team.paying) > 0 })
}

// Paid is what a team's machines with a price have cost in this month so far.
func (s *State) Paid(team string, now time.Time) (cost float64) {
	start, _ := MonthOf(now)
	for _, account := range s.pricedAccounts(team) {
		history := s.ledger[account]
		first, _ := findMinute(history, minuteOf(start))
		for _, spent := range history[first:] {
			cost += spent.Cost
		}
	}
	for _, job := range s.Paying(team) {
		cost += PriceOf(job.Last().Tasks).Units() * max(0, now.Sub(Latest(start, s.unrecordedFrom(job))).Hours())
	}
	return cost
}
