package state

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Snapshot is a copy of a state that later facts leave alone, so that it can be written without holding
// the fold up. As stored, it is a line of JSON for the head, and then one for each site, reservation,
// submission, open job, archive and account. The json tags of this package's types are that
// format, so they must not change. What follows from the rest is left out, and Load works it out again.
type Snapshot struct {
	head         snapshotHead
	messages     messageTable
	sites        []storedSite
	reservations []storedReservation
	submissions  []storedSubmission
	jobs         []*storedJob // apart, since one large allocation would have the collector hold everyone up
	archives     []storedArchive
	accounts     []storedAccount
}

type snapshotHead struct {
	Format         int               `json:"format"`
	Sequence       uint64            `json:"sequence"`
	Clock          time.Time         `json:"clock"`
	Policy         events.Policy     `json:"policy"`
	FleetVersion   uint64            `json:"reshaped"`
	LastFreed      uint64            `json:"freed"`
	LongestGrace   time.Duration     `json:"longest_grace"`
	Expired        int               `json:"expired"`
	Writers        map[string]Writer `json:"writers"`
	Secrets        []storedSecret    `json:"secrets"`
	DeviceTypes    []events.GPU      `json:"sorts"`
	Teams          []*Team           `json:"teams"`
	NonPreemptible map[string]int64  `json:"firm"`
	Undecided      []string          `json:"undecided"`
	Sites          int               `json:"sites"`
	Reservations   int               `json:"reservations"`
	Jobs           int               `json:"jobs"`
	Archives       int               `json:"shelves,omitzero"`
	Accounts       int               `json:"accounts,omitzero"`
	Submissions    int               `json:"submissions,omitzero"`

	Arrays        []Array                   `json:"arrays,omitzero"`
	Expansions    []expansion               `json:"expansions,omitzero"`
	PositionsFrom uint64                    `json:"positions_from,omitzero"`
	Unpublished   map[string][]events.Event `json:"unpublished,omitempty"`
	Numbers       map[uint64]uint64         `json:"numbers,omitempty"`
	Maintenance   []storedMaintenance       `json:"maintenance,omitempty"`
	JobLedger     []jobRecord               `json:"job_ledger,omitempty"`
	// Indexed says that archived entries have their indices, sites and shapes. In format level 1 they may not.
	Indexed bool `json:"indexed,omitzero"`
	// Rated says that all accounts have their costs. In format level 1, those without a price of their own may not.
	Rated     bool                     `json:"rated,omitzero"`
	RatedFrom time.Time                `json:"rated_from,omitzero"`
	Replaced  map[string][]replacement `json:"replaced,omitempty"`
	Restored  uint64                   `json:"restored,omitzero"`
	Notices   Notices                  `json:"notices,omitzero"`
	Messages  storedMessages           `json:"messages,omitzero"`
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
	ClassSince       time.Time          `json:"run_since,omitzero"`
	Early            bool               `json:"alone,omitzero"`
	Placed           bool               `json:"placed,omitzero"`
	Abandoned        bool               `json:"abandoned,omitzero"`
}

type storedSubmission struct {
	Submission
	Blocks []storedJob `json:"blocks"`
}

type storedArchive struct {
	Entries    entryTable `json:"entries"` // of its jobs that are still kept
	Compressed []byte     `json:"packed"`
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
	snapshot := &Snapshot{messages: s.messages, head: snapshotHead{
		Format:         s.level,
		Sequence:       s.Sequence,
		Clock:          s.clock,
		Policy:         s.Policy,
		FleetVersion:   s.FleetVersion,
		LastFreed:      s.LastFreed,
		LongestGrace:   s.LongestGrace,
		Expired:        s.expired,
		Writers:        s.Writers(),
		NonPreemptible: maps.Clone(s.NonPreemptible),
		Sites:          len(s.siteByKey),
		Reservations:   len(s.reservations),
		Expansions:     s.expansions,
		PositionsFrom:  s.positionsFrom,
		Unpublished:    s.Unpublished(),
		Numbers:        s.numbersWithoutPositions(),
		Maintenance:    s.storedMaintenance(),
		JobLedger:      s.storedJobLedger(),
		Indexed:        true,
		Rated:          true,
		RatedFrom:      s.ratedFrom,
		Replaced:       maps.Clone(s.replaced),
		Restored:       s.restored,
		Notices:        s.Notices.clone(),
	}}
	head := &snapshot.head
	for key, secret := range s.secrets {
		head.Secrets = append(head.Secrets, storedSecret{key.Team, secret})
	}
	slices.SortFunc(head.Secrets, func(a, b storedSecret) int {
		keyA, keyB := KeyOfSecret(a.Team, a.Secret), KeyOfSecret(b.Team, b.Secret)
		return cmp.Or(
			strings.Compare(keyA.Team, keyB.Team),
			strings.Compare(keyA.Name, keyB.Name),
			strings.Compare(keyA.User, keyB.User),
		)
	})
	for _, deviceType := range s.deviceTypes {
		head.DeviceTypes = append(head.DeviceTypes, deviceType.GPU)
	}
	for _, team := range s.Teams() {
		head.Teams = append(head.Teams, team.clone())
	}
	for _, r := range s.undecided {
		head.Undecided = append(head.Undecided, r.ID)
	}
	byRevision := func(a, b *Site) int { return cmp.Compare(a.Revision, b.Revision) }
	for _, site := range slices.SortedFunc(maps.Values(s.siteByKey), byRevision) {
		stored := storedSite{*site, site.meteredAt}
		stored.Quarantines = maps.Clone(site.Quarantines)
		snapshot.sites = append(snapshot.sites, stored)
	}
	for _, r := range s.reservations {
		snapshot.reservations = append(snapshot.reservations, r.stored())
	}
	s.snapshotJobs(snapshot)
	for _, account := range slices.SortedFunc(maps.Keys(s.ledger), Account.compare) {
		snapshot.accounts = append(snapshot.accounts, storedAccount{account, slices.Clone(s.ledger[account])})
	}
	head.Submissions = len(snapshot.submissions)
	head.Jobs = len(snapshot.jobs)
	head.Archives = len(snapshot.archives)
	head.Accounts = len(snapshot.accounts)
	return snapshot
}

func (s *State) snapshotJobs(snapshot *Snapshot) {
	snapshot.jobs = make([]*storedJob, 0, s.openJobs())
	places := map[*archive]int{}
	var last *archive
	var place int
	addArchived := func(entry *Entry) {
		if entry.archive != last {
			last = entry.archive
			var known bool
			if place, known = places[last]; !known {
				place = len(snapshot.archives)
				places[last] = place
				snapshot.archives = append(snapshot.archives, storedArchive{Compressed: last.compressed})
			}
		}
		snapshot.archives[place].Entries = append(snapshot.archives[place].Entries, entry)
	}
	for _, entry := range s.ordered {
		if array := entry.array; array != nil && array.Parts[0] == entry {
			stored := Array{
				ID:         array.ID,
				StartedAt:  array.StartedAt,
				Summarised: array.Summarised,
				Dependents: cloneDependents(array.Dependents),
			}
			snapshot.head.Arrays = append(snapshot.head.Arrays, stored)
		}
		switch sub := entry.submission; {
		case entry.Expired:
			addArchived(entry)
		case sub != nil:
			snapshot.submissions = append(snapshot.submissions, s.storedSubmission(sub))
			for _, job := range sub.liveAmong(sub.Indices) {
				snapshot.jobs = append(snapshot.jobs, new(s.storedJobOf(job)))
			}
		case entry.Ended == "":
			snapshot.jobs = append(snapshot.jobs, new(s.storedJobOf(entry.job)))
		}
	}
	for _, entry := range s.ended[s.archived:] {
		snapshot.jobs = append(snapshot.jobs, new(s.storedJobOf(entry.job)))
	}
	for _, entry := range s.ended[:s.archived] {
		addArchived(entry)
	}
}

func (s *State) storedSubmission(sub *Submission) storedSubmission {
	stored := storedSubmission{Submission: *sub}
	stored.Current = slices.Clone(sub.Current)
	for _, block := range sub.blocks {
		copied := s.storedJobOf(block)
		copied.Accepted = events.Event{}
		copied.Members = slices.Clone(block.Members)
		stored.Blocks = append(stored.Blocks, copied)
	}
	return stored
}

func (t *Team) clone() *Team {
	clone := *t
	clone.Users = map[string]*Usage{}
	clone.InUse = maps.Clone(t.InUse)
	clone.NonPreemptible = maps.Clone(t.NonPreemptible)
	for user, usage := range t.Users {
		clone.Users[user] = new(*usage)
	}
	clone.RunTimes = map[string][]*RunTimes{}
	for user, known := range t.RunTimes {
		clone.RunTimes[user] = slices.Clone(known)
	}
	return &clone
}

func (r *Reservation) stored() storedReservation {
	stored := storedReservation{Reservation: *r, Hours: r.hours}
	stored.Extending = slices.Clone(r.Extending)
	stored.Extended = maps.Clone(r.Extended)
	for _, site := range r.Nodes {
		stored.Promised = append(stored.Promised, r.Promised(site))
	}
	return stored
}

func (s *State) storedJobOf(job *Job) storedJob {
	stored := storedJob{
		Job:              *job,
		FailedDependency: job.failedDependency,
		Placed:           s.IsPlaced(job.ID),
		Abandoned:        s.abandoned[job.key()] != nil,
	}
	stored.Dependents = cloneDependents(job.Dependents)
	if job.isUpdated() {
		stored.Updated = job.updates()
	}
	if job.class != nil {
		stored.ClassSince = job.class.Since
		stored.Early = job.class.key.notBefore != 0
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

// Records estimates what a snapshot would cost, in sites and open jobs.
func (s *State) Records() int {
	const archivedPerOpen = 8
	return len(s.siteByKey) + s.openJobs() + max(s.archived, len(s.history))/archivedPerOpen
}

// Live counts the sites, and the jobs that wait or run.
func (s *State) Live() int { return len(s.siteByKey) + len(s.placed) + s.queued - s.inBlocks }

func (s *State) openJobs() int {
	return len(s.ended) - s.archived + len(s.placed) + s.queued - s.inBlocks
}

// Sequence is that of the newest fact that the snapshot reflects.
func (s *Snapshot) Sequence() uint64 { return s.head.Sequence }

// Write gives the same bytes for equal states.
func (s *Snapshot) Write(w io.Writer) error {
	s.head.Messages = s.messages.stored()
	return cmp.Or(
		json.Write(w, &s.head),
		encodeEach(w, s.sites),
		encodeEach(w, s.reservations),
		encodeEach(w, s.submissions),
		encodeEach(w, s.jobs),
		encodeEach(w, s.archives),
		encodeEach(w, s.accounts),
	)
}

func encodeEach[T any](w io.Writer, records []T) error {
	for i := range records {
		if err := json.Write(w, &records[i]); err != nil {
			return err
		}
	}
	return nil
}
