package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// hourlyFor is how long the ledger tells hours apart. It covers last month at any time in this one.
const hourlyFor = 62 * 24

// Account is whose use a line of the ledger counts, and of what.
type Account struct {
	Team    string `json:"team"`
	User    string `json:"user"`
	Model   string `json:"model,omitzero"`
	Backend string `json:"backend"`
	Priced  bool   `json:"priced,omitzero"` // its machines had a price of their own
}

func (a Account) compare(b Account) int {
	order := cmp.Or(strings.Compare(a.Team, b.Team), strings.Compare(a.User, b.User), strings.Compare(a.Model, b.Model), strings.Compare(a.Backend, b.Backend))
	if order != 0 || a.Priced == b.Priced {
		return order
	} else if a.Priced {
		return +1
	}
	return -1
}

// Spending is what an account held in one hour or, once that is long past, in the UTC day that the hour begins.
type Spending struct {
	Hour     int64   `json:"hour"` // since 1970
	GPUHours float64 `json:"gpu_hours,omitzero"`
	Cost     float64 `json:"cost,omitzero"`
}

// Start is when its hour begins.
func (s Spending) Start() time.Time { return time.Unix(s.Hour*3600, 0).UTC() }

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }

// A rate is what an attempt holds on one account.
type rate struct {
	Account
	milli int64
	price events.Price
}

func (r rate) plus(other rate) rate {
	return rate{r.Account, r.milli + other.milli, r.price + other.price}
}

func (s *State) ratesOf(job *Job, rates []rate) []rate {
	attempt := job.Last()
	for i := range attempt.Tasks {
		task := &attempt.Tasks[i]
		if len(task.GPUs) == 0 && task.Price == 0 {
			continue
		}
		account := Account{job.Team, job.User, s.ModelOf(task), attempt.Backend, task.Price > 0}
		if len(rates) == 0 || rates[len(rates)-1].Account != account {
			rates = append(rates, rate{Account: account})
		}
		last := &rates[len(rates)-1]
		last.price += task.Price
		for _, gpu := range task.GPUs {
			last.milli += int64(gpu.Milli)
		}
	}
	return rates
}

// ModelOf names a task's GPUs. A slice of a card is a model of its own, so that it never counts as a whole one.
func (s *State) ModelOf(task *events.Task) string {
	if len(task.GPUs) == 0 {
		return ""
	}
	devices := s.SiteOf(*task).GPUs
	for i := range devices {
		if gpu := &devices[i]; gpu.ID == task.GPUs[0].ID && gpu.Kind != events.KindCard {
			return gpu.Spelling()
		}
	}
	return task.GPUs[0].Model
}

// over spreads the rate over the hours between two times.
func (r rate) over(from, to time.Time) iter.Seq[Spending] {
	return func(yield func(Spending) bool) {
		for from.Before(to) {
			next := Earliest(to, from.Truncate(time.Hour).Add(time.Hour))
			hours := next.Sub(from).Hours()
			if !yield(Spending{hourOf(from), hours * float64(r.milli) / events.WholeGPU, hours * r.price.Units()}) {
				return
			}
			from = next
		}
	}
}

// settle enters the job's newest attempt in the ledger, which outlasts the job.
func (s *State) settle(job *Job, ended time.Time) {
	for _, r := range s.ratesOf(job, make([]rate, 0, 2)) {
		line, hours := s.ledger[r.Account], len(s.ledger[r.Account])
		for spent := range r.over(job.Last().PlacedAt, ended) {
			line = spend(line, spent)
		}
		if len(line) > hours {
			s.ledger[r.Account] = intoDays(line, hourOf(ended)-hourlyFor)
		}
	}
}

func findHour(line []Spending, hour int64) (int, bool) {
	return slices.BinarySearchFunc(line, hour, func(s Spending, hour int64) int { return cmp.Compare(s.Hour, hour) })
}

func spend(line []Spending, spent Spending) []Spending {
	at, found := findHour(line, spent.Hour)
	if !found {
		return slices.Insert(line, at, spent)
	}
	line[at].GPUHours += spent.GPUHours
	line[at].Cost += spent.Cost
	return line
}

// intoDays merges the hours of each day that has ended by a given hour.
func intoDays(line []Spending, before int64) []Spending {
	old, _ := findHour(line, before-before%24)
	var days []Spending
	for _, spent := range line[:old] {
		spent.Hour -= spent.Hour % 24
		days = spend(days, spent)
	}
	return slices.Replace(line, 0, old, days...)
}

// Spent visits what was held in the hours that begin from one time and before another. Attempts
// that have not ended count up to now.
func (s *State) Spent(since, until, now time.Time, visit func(Account, Spending)) {
	for _, account := range slices.SortedFunc(maps.Keys(s.ledger), Account.compare) {
		line := s.ledger[account]
		first, _ := findHour(line, hourOf(since))
		for i := first; i < len(line) && line[i].Hour < hourOf(until); i++ {
			visit(account, line[i])
		}
	}
	s.spending(since, Earliest(until, now), visit)
}

// spending visits what the attempts that have not ended hold. It sums their whole hours by
// account first, since there may be 100,000 attempts, each weeks old.
func (s *State) spending(since, until time.Time, visit func(Account, Spending)) {
	joining := map[Account]map[int64]rate{} // by the first whole hour
	for job := range s.EachPlaced() {
		if job.Last().State.Final() {
			continue
		}
		from := Latest(since, job.Last().PlacedAt)
		whole := from.Add(time.Hour - 1).Truncate(time.Hour)
		for _, r := range s.ratesOf(job, make([]rate, 0, 2)) {
			for spent := range r.over(from, Earliest(whole, until)) {
				visit(r.Account, spent)
			}
			if joining[r.Account] == nil {
				joining[r.Account] = map[int64]rate{}
			}
			joining[r.Account][hourOf(whole)] = r.plus(joining[r.Account][hourOf(whole)])
		}
	}
	for _, account := range slices.SortedFunc(maps.Keys(joining), Account.compare) {
		var held rate
		for hour := slices.Min(slices.Collect(maps.Keys(joining[account]))); hour <= hourOf(until); hour++ {
			held = held.plus(joining[account][hour])
			start := Spending{Hour: hour}.Start()
			for spent := range held.over(start, Earliest(start.Add(time.Hour), until)) {
				visit(account, spent)
			}
		}
	}
}
