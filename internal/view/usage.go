package view

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	usualPeriod  = 30 * 24 * time.Hour
	usualIdleFor = 10 * time.Minute
	// mostUsageRows keeps an answer within one NATS message.
	mostUsageRows = 40_000
	mostIdleGPUs  = 5_000
)

// UsageSplits is what UsageQuery.By may name.
var UsageSplits = []string{"team", "user", "model", "backend", "job", "tag"}

// Usage sums up what the caller's team has held, or for an admin every team.
func Usage(
	st *state.State,
	caller state.Caller,
	q events.UsageQuery,
	loads Loads,
	now time.Time,
) (usage events.Usage, err error) {
	lengths := map[string]time.Duration{"": 0, "hour": time.Hour, "day": 24 * time.Hour, "week": 7 * 24 * time.Hour}
	length, known := lengths[q.Step]
	if !known {
		return usage, fmt.Errorf("the step cannot be %.40q; it is hour, day or week", q.Step)
	}
	if len(q.By) == 0 {
		q.By = UsageSplits[:3]
	}
	for _, name := range q.By {
		if !slices.Contains(UsageSplits, name) {
			return usage, fmt.Errorf("usage cannot be split by %.40q, only by %s", name,
				strings.Join(UsageSplits, ", "))
		}
	}
	byJob := slices.Contains(q.By, "job") || slices.Contains(q.By, "tag")
	if byJob && (length > 0 || slices.Contains(q.By, "model") || slices.Contains(q.By, "backend")) {
		return usage, errors.New("usage by job or tag cannot also be split by model, backend or time")
	}
	since, until, err := Period(q.Since, cmp.Or(q.Until, "now"), now)
	if err != nil {
		return usage, err
	}
	usage.Until = state.LedgerBound(until, now)
	if until.Equal(now) {
		usage.Until = now.Truncate(time.Minute).Add(time.Minute).UTC()
	}
	usage.Since = state.LedgerBound(cmp.Or(since, usage.Until.Add(-usualPeriod)), now)
	wanted := func(team, user string) bool {
		return caller.Sees(team) && (q.Team == "" || q.Team == team) && (q.User == "" || q.User == user)
	}
	zone, err := time.LoadLocation(q.Zone)
	if err != nil {
		return usage, fmt.Errorf("there is no zone %.60q; write it like Europe/Paris", q.Zone)
	}
	step := timeSteps{first: cmp.Or(since, usage.Since).In(zone), until: until, length: length}
	usage.Rows = usageRows(st, usage.Since, usage.Until, now, step, splitter(q.By), wanted)
	if len(usage.Rows) > mostUsageRows {
		return events.Usage{}, errors.New(
			"the answer would have too many rows; take a longer step or a shorter time, or split it by less")
	}
	for _, row := range usage.Rows {
		usage.GPUHours += row.GPUHours
		usage.IdleHours += row.IdleHours
		usage.Cost += row.Cost
	}
	if byJob {
		usage.Rows = splitByJob(st, usage, q.By, now, wanted)
	}
	for i := range usage.Rows {
		row := &usage.Rows[i]
		row.GPUHours, row.IdleHours, row.Cost = rounded(row.GPUHours), rounded(row.IdleHours), rounded(row.Cost)
	}
	usage.GPUHours, usage.IdleHours, usage.Cost = rounded(usage.GPUHours), rounded(usage.IdleHours), rounded(usage.Cost)
	idleFor := time.Duration(*cmp.Or(q.IdleFor, new(events.Duration(usualIdleFor))))
	usage.Idle, usage.Unread = idleGPUs(st, loads, now.Add(-idleFor), wanted)
	return usage, nil
}

// rounded drops what is only the noise of adding, and keeps a job of a few milliseconds.
func rounded(amount float64) float64 { return math.Round(amount*1e9) / 1e9 }

// splitter gives the empty row in which an account counts.
func splitter(by []string) func(state.Account) events.UsageRow {
	kept := func(name, value string) string {
		if slices.Contains(by, name) {
			return value
		}
		return ""
	}
	return func(a state.Account) events.UsageRow {
		return events.UsageRow{
			Team:    kept("team", a.Team),
			User:    kept("user", a.User),
			Model:   kept("model", a.Model),
			Backend: kept("backend", a.Backend),
		}
	}
}

// steps visits sums of an account's hours, each at the start of its step. There are far more hours than
// rows, and finding the row of each would hold the fold up.
func steps(
	st *state.State,
	since, until, now time.Time,
	step timeSteps,
	wanted state.Owners,
	visit func(state.Account, state.Spending),
) {
	var of state.Account
	var sum state.Spending
	var start, end int64
	st.Spent(wanted, since, until, now, func(account state.Account, spent state.Spending) {
		if spent.Hour < start || spent.Hour >= end {
			start, end = step.around(spent.Hour)
		}
		if start != sum.Hour || account != of {
			if of != (state.Account{}) {
				visit(of, sum)
			}
			of, sum = account, state.Spending{Hour: start}
		}
		sum.Held = sum.Plus(spent.Held)
	})
	if of != (state.Account{}) {
		visit(of, sum)
	}
}

// usageRows stops once it has more rows than an answer can hold.
func usageRows(
	st *state.State,
	since, until, now time.Time,
	step timeSteps,
	rowOf func(state.Account) events.UsageRow,
	wanted state.Owners,
) []events.UsageRow {
	rows := []events.UsageRow{}
	places := map[events.UsageRow]int{}
	steps(st, since, until, now, step, wanted, func(account state.Account, spent state.Spending) {
		if len(rows) > mostUsageRows {
			return
		}
		row := rowOf(account)
		if step.length > 0 {
			row.Start = spent.Start()
		}
		at, found := places[row]
		if !found {
			at = len(rows)
			places[row] = len(rows)
			rows = append(rows, row)
		}
		rows[at].GPUHours += spent.GPUHours
		rows[at].IdleHours += spent.IdleHours
		rows[at].Cost += spent.Cost
	})
	slices.SortFunc(rows, compareRows)
	return rows
}

func compareRows(a, b events.UsageRow) int {
	if order := cmp.Or(a.Start.Compare(b.Start), cmp.Compare(rounded(b.GPUHours), rounded(a.GPUHours))); order != 0 {
		return order
	}
	return slices.Compare([]string{a.Team, a.User, a.Model, a.Backend, a.Job, a.Tag},
		[]string{b.Team, b.User, b.Model, b.Backend, b.Job, b.Tag})
}

// idleGPUs lists what jobs have held and left idle since a time or longer.
func idleGPUs(
	st *state.State,
	loads Loads,
	latest time.Time,
	wanted state.Owners,
) (idle []events.IdleGPU, unread int) {
	idle = []events.IdleGPU{}
	for _, site := range st.Sites() {
		if len(site.Tasks) == 0 {
			continue
		}
		loadOf := loads(site)
		for _, placed := range site.Tasks {
			job := placed.Job
			for _, gpu := range placed.Task.GPUs {
				load := loadOf[gpu.ID]
				switch {
				case !wanted(job.Team, job.User):
				case load == nil:
					unread++
				case load.IdleSince != nil:
					if since := state.Latest(*load.IdleSince, job.Last().PlacedAt); !since.After(latest) {
						idle = append(idle, events.IdleGPU{
							Node:          site.Name,
							GPU:           gpu.ID,
							Model:         gpu.Model,
							Milli:         gpu.Milli,
							Job:           job.ID,
							Name:          job.Name,
							Team:          job.Team,
							User:          job.User,
							Since:         since,
							MemoryUsedMiB: load.MemoryUsedMiB,
						})
					}
				}
			}
		}
	}
	slices.SortStableFunc(idle, func(a, b events.IdleGPU) int { return a.Since.Compare(b.Since) })
	return idle[:min(len(idle), mostIdleGPUs)], unread
}
