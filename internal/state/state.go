package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// State is what the log says so far. Only the fold changes it; readers must change nothing
// that they get from it.
type State struct {
	Sequence uint64 // of the newest fact
	Policy   events.Policy
	// Rules are the checks of each kind of backend. They are an input for the cores, which whoever makes
	// the state sets. The fold does not read them, and snapshots do not have them.
	Rules jobspec.KindRules
	// FleetVersion is the sequence of the last fact that changed what could ever run where.
	FleetVersion uint64
	// LastFreed is the sequence of the last fact that may have freed a node for a reservation.
	LastFreed uint64
	// LongestGrace is the longest grace period of any job that has been placed.
	LongestGrace time.Duration
	Notices      Notices

	clock time.Time // the latest time of any fact

	messages messageTable

	level   int   // the format level of the log
	tooNew  error // once set, nothing more is folded
	writers map[string]Writer
	secrets map[SecretKey]events.Secret
	// ratedFrom is when gpu_rates last changed. The ledger has all that was held before.
	ratedFrom time.Time
	// replaced is each time that a name went to a new user, in order.
	replaced map[string][]replacement
	restored uint64 // the sequence of the last restore

	byID          entryIndex[string]
	byKey         entryIndex[string] // those whose ID is not their key
	ordered       []*Entry           // in order of acceptance
	ended         []*Entry           // of jobs with their details, members too, in the order in which they finished
	archived      int                // how many of those, from the first, are in archives
	expired       int
	history       []*Entry
	historyWeight Weight
	specBytes     map[jobName]int64 // of each user's jobs that have not ended
	newestByName  entryIndex[jobName]
	classes       map[classKey]*EquivalenceClass
	queued        int
	inBlocks      int // how many of the queued jobs are in blocks
	holding       map[string]*Job
	arrays        map[string]*Array
	placedByArray map[ArrayKey]int
	placed        map[string]*Job
	abandoned     map[string]*Job

	expansions    []expansion
	positionsFrom uint64
	unpublished   map[string][]events.Event

	siteByKey       map[siteKey]*Site // removed sites stay, since tasks may still hold their devices
	sites           []*Site
	pageChanged     []uint64 // the latest Changed in each page of sites
	byQuota         map[[2]string][]*Site
	deviceTypes     []*DeviceType
	deviceTypeByKey map[events.GPU]int

	reservationByID                   map[string]*Reservation
	reservationsByName                map[string][]*Reservation
	reservations, calendar, undecided []*Reservation
	maintenance, windows              []*Reservation

	teams     map[string]*Team
	limited   []*Team
	ledger    map[Account][]Spending // of the attempts that have ended, oldest first
	jobLedger map[string]*jobRecord
	// NonPreemptible is the GPU thousandths that jobs which cannot be evicted hold, by model and under AnyModel.
	NonPreemptible map[string]int64
	// Evictable is the number of placed attempts of preemptible jobs.
	Evictable int

	memo memo
}

// Writer is who writes a service's facts.
type Writer struct {
	Instance string `json:"instance,omitzero"`
	Takeover uint64 `json:"takeover,omitzero"` // the sequence of the instance's first fact
	Format   int    `json:"format,omitzero"`   // the highest level that the instance reads
	Fence    uint64 `json:"fence,omitzero"`    // the sequence of the newest takeover or checkpoint
}

// New returns the state of an empty log.
func New() *State {
	return &State{
		Policy:          config.FillPolicy(events.Policy{}),
		writers:         map[string]Writer{},
		replaced:        map[string][]replacement{},
		secrets:         map[SecretKey]events.Secret{},
		level:           1,
		byID:            entryIndex[string]{},
		byKey:           entryIndex[string]{},
		specBytes:       map[jobName]int64{},
		newestByName:    entryIndex[jobName]{},
		classes:         map[classKey]*EquivalenceClass{},
		holding:         map[string]*Job{},
		arrays:          map[string]*Array{},
		placedByArray:   map[ArrayKey]int{},
		unpublished:     map[string][]events.Event{},
		deviceTypeByKey: map[events.GPU]int{},
		teams:           map[string]*Team{},
		ledger:          map[Account][]Spending{},
		jobLedger:       map[string]*jobRecord{},
		NonPreemptible:  map[string]int64{},
		placed:          map[string]*Job{},
		abandoned:       map[string]*Job{},
		siteByKey:       map[siteKey]*Site{},

		byQuota:            map[[2]string][]*Site{},
		reservationByID:    map[string]*Reservation{},
		reservationsByName: map[string][]*Reservation{},
	}
}

const sourcePrefix = "/berth/"

// Source is the CloudEvents source of the facts that a service writes.
func Source(service string) string { return sourcePrefix + service }

// ServiceOf is the reverse of Source.
func ServiceOf(source string) string { return strings.TrimPrefix(source, sourcePrefix) }

// Writer returns the writer of a service, which is zero before the first takeover.
func (s *State) Writer(service string) Writer { return s.writers[service] }

// Writers returns the writer of every service that has ever had one.
func (s *State) Writers() map[string]Writer { return maps.Clone(s.writers) }

// Placed returns the jobs that have been placed and have not finished or been queued again, oldest first.
func (s *State) Placed() []*Job { return oldestFirst(s.placed) }

// EachPlaced yields them in no order, which costs far less.
func (s *State) EachPlaced() iter.Seq[*Job] { return maps.Values(s.placed) }

// IsPlaced reports whether the job is one of Placed.
func (s *State) IsPlaced(id string) bool { return s.placed[id] != nil }

// Abandoned returns the jobs and the blocks that will never run again and have nothing running, oldest
// first. They can no longer be placed, so intake can finish them without a race.
func (s *State) Abandoned() []*Job { return oldestFirst(s.abandoned) }

func oldestFirst(jobs map[string]*Job) []*Job { return slices.SortedFunc(maps.Values(jobs), byAge) }

func byAge(a, b *Job) int {
	return cmp.Or(
		cmp.Compare(a.Accepted.Sequence, b.Accepted.Sequence),
		cmp.Compare(a.Serial, b.Serial),
		cmp.Compare(a.Index(), b.Index()),
		strings.Compare(a.ID, b.ID),
	)
}
