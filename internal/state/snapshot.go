package state

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	json "github.com/go-json-experiment/json/v1" // it takes nested events faster than encoding/json

	"github.com/berth/berth/pkg/events"
)

// Snapshot is a copy of a state that later facts leave alone, so that it can be written
// without holding the fold up. As stored, it is a line of JSON for the head, and then one for
// each site, reservation, open job, shelf and account. The json tags of this package's types are that format.
// What follows from the rest is left out, and Load works it out again.
type Snapshot struct {
	head         snapshotHead
	sites        []storedSite
	reservations []storedReservation
	jobs         []storedJob
	shelves      []storedShelf
	accounts     []storedAccount
}

type snapshotHead struct {
	Format       int               `json:"format"`
	Sequence     uint64            `json:"sequence"`
	Clock        time.Time         `json:"clock"`
	Policy       events.Policy     `json:"policy"`
	Reshaped     uint64            `json:"reshaped"`
	Freed        uint64            `json:"freed"`
	LongestGrace time.Duration     `json:"longest_grace"`
	Expired      int               `json:"expired"`
	Writers      map[string]Writer `json:"writers"`
	Secrets      []storedSecret    `json:"secrets"`
	Sorts        []events.GPU      `json:"sorts"`
	Teams        []*Team           `json:"teams"`
	Firm         map[string]int64  `json:"firm"`
	Undecided    []string          `json:"undecided"`
	Sites        int               `json:"sites"`
	Reservations int               `json:"reservations"`
	Jobs         int               `json:"jobs"`
	Shelves      int               `json:"shelves,omitzero"`
	Accounts     int               `json:"accounts,omitzero"`
}

type storedSecret struct {
	Team string `json:"team"`
	events.Secret
}

type storedSite struct {
	Site
	MeteredAt time.Time `json:"metered_at"`
}

type storedReservation struct {
	Reservation
	Promised []events.Machine `json:"promised"`
	Hours    events.GPUHours  `json:"hours"`
}

type storedJob struct {
	Job
	// Updated is there if the job's time or priority has changed since it was accepted.
	Updated          *events.JobUpdated `json:"updated,omitzero"`
	Attempts         []storedAttempt    `json:"attempts,omitzero"`
	FailedDependency *dependency        `json:"failed_dependency,omitzero"`
	RunSince         time.Time          `json:"run_since,omitzero"`
	Alone            bool               `json:"alone,omitzero"`
	Placed           bool               `json:"placed,omitzero"`
	Abandoned        bool               `json:"abandoned,omitzero"`
}

type storedShelf struct {
	Entries []*Entry `json:"entries"` // of its jobs that are still kept
	Packed  []byte   `json:"packed"`
}

type storedAccount struct {
	Account
	Spent []Spending `json:"spent"`
}

type storedAttempt struct {
	Attempt
	Within string `json:"within,omitzero"`
}

// Snapshot copies whatever Apply changes in place, and shares what it only ever replaces.
func (s *State) Snapshot() *Snapshot {
	snapshot := &Snapshot{head: snapshotHead{
		Format: s.level, Sequence: s.Sequence, Clock: s.clock, Policy: s.Policy, Reshaped: s.Reshaped, Freed: s.Freed,
		LongestGrace: s.LongestGrace, Expired: s.expired, Writers: s.Writers(), Firm: maps.Clone(s.Firm),
		Sites: len(s.siteByKey), Reservations: len(s.reservations), Jobs: len(s.kept) - s.shelved,
	}, jobs: make([]storedJob, 0, len(s.kept)-s.shelved)}
	head := &snapshot.head
	for key, secret := range s.secrets {
		head.Secrets = append(head.Secrets, storedSecret{key.Team, secret})
	}
	slices.SortFunc(head.Secrets, func(a, b storedSecret) int {
		return cmp.Or(strings.Compare(a.Team, b.Team), strings.Compare(a.Name, b.Name), strings.Compare(KeyOfSecret("", a.Secret).User, KeyOfSecret("", b.Secret).User))
	})
	for _, sort := range s.sorts {
		head.Sorts = append(head.Sorts, sort.GPU)
	}
	for _, team := range s.Teams() {
		head.Teams = append(head.Teams, team.clone())
	}
	for _, r := range s.undecided {
		head.Undecided = append(head.Undecided, r.ID)
	}
	for _, site := range slices.SortedFunc(maps.Values(s.siteByKey), func(a, b *Site) int { return cmp.Compare(a.Revision, b.Revision) }) {
		stored := storedSite{*site, site.meteredAt}
		stored.Quarantines = maps.Clone(site.Quarantines)
		snapshot.sites = append(snapshot.sites, stored)
	}
	for _, r := range s.reservations {
		snapshot.reservations = append(snapshot.reservations, r.stored())
	}
	for _, entry := range s.kept {
		if entry.job != nil {
			snapshot.jobs = append(snapshot.jobs, s.stored(entry.job))
		}
	}
	for i, entry := range s.ended[:s.shelved] {
		if i == 0 || entry.shelf != s.ended[i-1].shelf {
			snapshot.shelves = append(snapshot.shelves, storedShelf{Packed: entry.shelf.packed})
		}
		last := &snapshot.shelves[len(snapshot.shelves)-1]
		last.Entries = append(last.Entries, entry)
	}
	for _, account := range slices.SortedFunc(maps.Keys(s.ledger), Account.compare) {
		snapshot.accounts = append(snapshot.accounts, storedAccount{account, slices.Clone(s.ledger[account])})
	}
	head.Shelves, head.Accounts = len(snapshot.shelves), len(snapshot.accounts)
	return snapshot
}

func (t *Team) clone() *Team {
	clone := *t
	clone.Users, clone.InUse, clone.Firm = map[string]*Usage{}, maps.Clone(t.InUse), maps.Clone(t.Firm)
	for user, usage := range t.Users {
		clone.Users[user] = new(*usage)
	}
	return &clone
}

func (r *Reservation) stored() storedReservation {
	stored := storedReservation{Reservation: *r, Hours: r.hours}
	stored.Extending, stored.Extended = slices.Clone(r.Extending), maps.Clone(r.Extended)
	for _, site := range r.Nodes {
		stored.Promised = append(stored.Promised, r.Promised(site))
	}
	return stored
}

func (s *State) stored(job *Job) storedJob {
	stored := storedJob{Job: *job, FailedDependency: job.failedDependency, Placed: s.IsPlaced(job.ID), Abandoned: s.abandoned[job.ID] != nil}
	if job.JobAccepted != job.Accepted.Data {
		stored.Updated = &events.JobUpdated{Time: job.Spec.Time, Priority: job.Priority()}
	}
	if job.run != nil {
		stored.RunSince, stored.Alone = job.run.Since, job.run.key.alone != nil
	}
	for _, attempt := range job.Attempts {
		copied := storedAttempt{Attempt: *attempt}
		if !attempt.State.Final() {
			copied.Tasks = slices.Clone(attempt.Tasks)
		}
		if attempt.Reservation != nil {
			copied.Within = attempt.Reservation.ID
		}
		stored.Attempts = append(stored.Attempts, copied)
	}
	return stored
}

// Records weighs what a snapshot would cost, in sites and open jobs.
func (s *State) Records() int {
	const shelvedPerOpen = 8
	return len(s.siteByKey) + len(s.kept) - s.shelved + s.shelved/shelvedPerOpen
}

// Sequence is that of the newest fact that the snapshot reflects.
func (s *Snapshot) Sequence() uint64 { return s.head.Sequence }

// Write gives the same bytes for equal states.
func (s *Snapshot) Write(w io.Writer) error {
	encoder := json.NewEncoder(w)
	return cmp.Or(encoder.Encode(&s.head), encodeEach(encoder, s.sites), encodeEach(encoder, s.reservations), encodeEach(encoder, s.jobs), encodeEach(encoder, s.shelves),
		encodeEach(encoder, s.accounts))
}

func encodeEach[T any](encoder *json.Encoder, records []T) error {
	for i := range records {
		if err := encoder.Encode(&records[i]); err != nil {
			return err
		}
	}
	return nil
}
