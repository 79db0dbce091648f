package view

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// mostJobRows keeps an answer with long names within one NATS message.
const mostJobRows = 10_000

// splitByJob splits rows that are by team and user at most. What the ledger no longer has by job, and
// the smallest of too many jobs, stay in rows without one.
func splitByJob(
	st *state.State, usage events.Usage, by []string, now time.Time, wanted state.Owners,
) []events.UsageRow {
	ownerOf, byJob, byTag := splitter(by), slices.Contains(by, "job"), slices.Contains(by, "tag")
	sums := map[events.UsageRow]state.Held{}
	for _, row := range usage.Rows {
		sums[events.UsageRow{Team: row.Team, User: row.User}] = heldIn(row)
	}
	st.SpentByJob(wanted, usage.Since, usage.Until, now, func(job *state.JobAccount, held state.Held) {
		row := ownerOf(state.Account{Team: job.Team, User: job.User})
		sums[row] = sums[row].Minus(held)
		if byJob && job.ID != "" {
			row = events.UsageRow{Team: job.Team, User: job.User, Job: job.ID, Name: job.Name}
		}
		tags := []string{""}
		if byTag && len(job.Tags) > 0 {
			tags = slices.Compact(slices.Sorted(slices.Values(job.Tags)))
		}
		for _, row.Tag = range tags {
			sums[row] = sums[row].Plus(held)
		}
	})
	rows := rowsOf(sums)
	if len(rows) <= mostJobRows {
		return rows
	}
	for _, small := range rows[mostJobRows:] {
		held, rest := heldIn(small), ownerOf(state.Account{Team: small.Team, User: small.User})
		small.GPUHours, small.IdleHours, small.Cost = 0, 0, 0
		delete(sums, small)
		sums[rest] = sums[rest].Plus(held)
	}
	return rowsOf(sums)
}

func heldIn(row events.UsageRow) state.Held {
	return state.Held{GPUHours: row.GPUHours, IdleHours: row.IdleHours, Cost: row.Cost}
}

func rowsOf(sums map[events.UsageRow]state.Held) []events.UsageRow {
	const noise = 1e-6 // of subtracting
	rows := []events.UsageRow{}
	for row, held := range sums {
		if row.Job != "" || held.GPUHours > noise || held.Cost > noise {
			row.GPUHours, row.Cost = max(0, held.GPUHours), max(0, held.Cost)
			row.IdleHours = min(max(0, held.IdleHours), row.GPUHours)
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, compareRows)
	return rows
}
