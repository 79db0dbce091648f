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

// How long the ledger tells minutes and hours apart. The latter covers last month at any time in this one.
const (
	minutelyFor = 6 * time.Hour
	hourlyFor   = 62 * 24 * time.Hour
)

// Account is whose use an entry of the usage ledger counts, and of what.
type Account struct {
	Team    string `json:"team"`
	User    string `json:"user"`
	Model   string `json:"model,omitzero"`
	Backend string `json:"backend"`
	Priced  bool   `json:"priced,omitzero"` // its machines had a price of their own
}

func (a Account) compare(b Account) int {
	order := cmp.Or(
		strings.Compare(a.Team, b.Team),
		strings.Compare(a.User, b.User),
		strings.Compare(a.Model, b.Model),
		strings.Compare(a.Backend, b.Backend),
	)
	if order != 0 || a.Priced == b.Priced {
		return order
	}
	if a.Priced {
		return +1
	}
	return -1
}

// Spending is what an account held in one minute or, once that is past, in the hour or the UTC day that it begins.
type Spending struct {
	Hour   int64 `json:"hour"` // since 1970
	Minute int64 `json:"minute,omitzero"`
	Held
}

// Held is the amounts that the ledger counts.
type Held struct {
	GPUHours  float64 `json:"gpu_hours,omitzero"`
	IdleHours float64 `json:"idle_hours,omitzero"` // a part of GPUHours
	Cost      float64 `json:"cost,omitzero"`
}

// Plus returns the sum of two amounts.
func (h Held) Plus(other Held) Held {
	return Held{h.GPUHours + other.GPUHours, h.IdleHours + other.IdleHours, h.Cost + other.Cost}
}

// Minus returns the difference of two amounts.
func (h Held) Minus(other Held) Held { return h.Plus(other.times(-1)) }

func (h Held) times(factor float64) Held {
	return Held{h.GPUHours * factor, h.IdleHours * factor, h.Cost * factor}
}

// Start is when it begins.
func (s Spending) Start() time.Time { return time.Unix(s.minutes()*60, 0).UTC() }

func (s Spending) minutes() int64 { return s.Hour*60 + s.Minute }

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }

// LedgerBound rounds the bound of a period down to what the ledger tells apart. Both ends are rounded alike, so
// periods that adjoin add up.
func LedgerBound(at, now time.Time) time.Time {
	if at.Before(now.Add(-minutelyFor).Truncate(time.Hour)) {
		return at.Truncate(time.Hour)
	}
	return at.Truncate(time.Minute)
}

// A rate is what an attempt holds on one account.
type rate struct {
	Account
	milli int64
	idle  float64 // GPUs
	price float64 // per hour
}

func (r rate) plus(other rate) rate {
	return rate{r.Account, r.milli + other.milli, r.idle + other.idle, r.price + other.price}
}

func (r rate) during(hours float64) Held {
	return Held{hours * float64(r.milli) / events.WholeGPU, hours * r.idle, hours * r.price}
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
		var milli int64
		for _, gpu := range task.GPUs {
			milli += int64(gpu.Milli)
		}
		last.milli += milli
		if account.Priced {
			last.price += task.Price.Units()
		} else {
			last.price += s.gpuRate(account.Model) * float64(milli) / events.WholeGPU
		}
	}
	return rates
}

func (s *State) gpuRate(model string) float64 {
	rate, isSet := s.Policy.GPURates[model]
	if !isSet {
		rate = s.Policy.GPURates[events.AnyModel]
	}
	return rate.Units()
}

// ModelOf names a task's GPUs. A slice of a card is a model of its own, so that it never counts as a whole one.
func (s *State) ModelOf(task *events.Task) string {
	if len(task.GPUs) == 0 {
		return ""
	}
	if !slices.ContainsFunc(s.deviceTypes, func(t *DeviceType) bool { return t.GPU.Kind != events.KindCard }) {
		return task.GPUs[0].Model // most fleets have only cards, and a look at the node is slow
	}
	devices := s.SiteOf(*task).GPUs
	for i := range devices {
		if gpu := &devices[i]; gpu.ID == task.GPUs[0].ID && gpu.Kind != events.KindCard {
			return gpu.Spelling()
		}
	}
	return task.GPUs[0].Model
}

// over spreads the rate over the time between from and to: by the hour, and from minutely on by the minute.
func (r rate) over(from, to, minutely time.Time) iter.Seq[Spending] {
	return func(yield func(Spending) bool) {
		const minute, hour = int64(time.Minute), int64(time.Hour)
		end, fine := to.UnixNano(), minutely.UnixNano()
		for at := from.UnixNano(); at < end; {
			width := hour
			if at >= fine {
				width = minute
			}
			start := at - at%width
			next := min(end, start+width)
			hours := float64(next-at) / float64(hour)
			spent := Spending{
				Hour:   start / hour,
				Minute: start % hour / minute,
				Held:   r.during(hours),
			}
			if !yield(spent) {
				return
			}
			at = next
		}
	}
}

// recordUsage enters the job's newest attempt, up to a time, in the ledger, which outlasts the job.
func (s *State) recordUsage(job *Job, until time.Time) {
	for _, r := range s.ratesOf(job, make([]rate, 0, 2)) {
		s.record(job, r, s.unrecordedFrom(job), until)
	}
}

func (s *State) record(job *Job, r rate, from, until time.Time) {
	if !until.After(from) {
		return
	}
	// Minutes are kept for an hour longer than is promised, for a reader whose clock is behind.
	minutely := until.Add(-minutelyFor - time.Hour).Truncate(time.Hour)
	history, at := s.ledger[r.Account], -1
	entries := len(history)
	for spent := range r.over(from, until, minutely) {
		history, at = spend(history, spent, at+1)
	}
	if len(history) > entries {
		history = coarsen(history, minutely, time.Hour)
		s.ledger[r.Account] = coarsen(history, until.Add(-hourlyFor), 24*time.Hour)
	}
	s.recordFor(jobAccountOf(job), r.stretch(from, until))
	s.trimJobLedger(until)
}

func (s *State) unrecordedFrom(job *Job) time.Time { return Latest(job.Last().PlacedAt, s.ratedFrom) }

// recordRunningUsage records the running attempts before the rates change, so that the past keeps its cost.
func (s *State) recordRunningUsage(at time.Time) {
	for _, id := range slices.Sorted(maps.Keys(s.placed)) { // in one order, since sums of floats depend on it
		if job := s.placed[id]; !job.Last().State.Final() {
			s.recordUsage(job, at)
		}
	}
	s.ratedFrom = Latest(s.ratedFrom, at)
}

func findMinute(history []Spending, minute int64) (int, bool) {
	return slices.BinarySearchFunc(history, minute, func(s Spending, minute int64) int {
		return cmp.Compare(s.minutes(), minute)
	})
}

// spend adds to an account's history, and returns the position that it has added to. It tries the likely one first.
func spend(history []Spending, spent Spending, likely int) ([]Spending, int) {
	at := likely
	found := likely < len(history) && history[likely].minutes() == spent.minutes()
	if !found {
		at, found = findMinute(history, spent.minutes())
		if !found {
			return slices.Insert(history, at, spent), at
		}
	}
	history[at].Held = history[at].Plus(spent.Held)
	return history, at
}

// coarsen merges the entries of each hour, or each day, that has ended by a given time.
func coarsen(history []Spending, before time.Time, width time.Duration) []Spending {
	old, _ := findMinute(history, minuteOf(before.Truncate(width)))
	minutes := int64(width / time.Minute)
	merged := history[:0]
	for _, spent := range history[:old] {
		spent.Hour = (spent.minutes() - spent.minutes()%minutes) / 60
		spent.Minute = 0
		if at := len(merged) - 1; at >= 0 && merged[at].Hour == spent.Hour {
			merged[at].Held = merged[at].Plus(spent.Held)
		} else {
			merged = append(merged, spent)
		}
	}
	return append(merged, history[old:]...)
}

// accounts lists them in one order, since sums of floats depend on it.
func (s *State) accounts() []Account { return slices.SortedFunc(maps.Keys(s.ledger), Account.compare) }

// Owners selects whose use a reader wants.
type Owners func(team, user string) bool

// Spent visits what was held in the entries that begin from one time and before another. Attempts
// that have not ended count up to now.
func (s *State) Spent(of Owners, since, until, now time.Time, visit func(Account, Spending)) {
	for _, account := range s.accounts() {
		if !of(account.Team, account.User) {
			continue
		}
		history := s.ledger[account]
		first, _ := findMinute(history, minuteOf(since))
		for i := first; i < len(history) && history[i].minutes() < minuteOf(until); i++ {
			visit(account, history[i])
		}
	}
	s.spending(of, since, Earliest(until, now), visit)
}

// spending visits what the attempts that have not ended hold. It sums their whole hours by
// account first, since there may be 100,000 attempts, each weeks old.
func (s *State) spending(of Owners, since, until time.Time, visit func(Account, Spending)) {
	joining := map[Account]map[int64]rate{} // by the first whole hour
	for job := range s.EachPlaced() {
		if !of(job.Team, job.User) || job.Last().State.Final() {
			continue
		}
		from := Latest(since, s.unrecordedFrom(job))
		whole := from.Add(time.Hour - 1).Truncate(time.Hour)
		for _, r := range s.ratesOf(job, make([]rate, 0, 2)) {
			for spent := range r.over(from, Earliest(whole, until), until) {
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
			for spent := range held.over(start, Earliest(start.Add(time.Hour), until), until) {
				visit(account, spent)
			}
		}
	}
}
