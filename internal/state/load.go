package state

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Load reads a snapshot. The error for one that a newer berth wrote is a TooNewError.
func Load(r io.Reader) (*State, error) { return LoadSharing(r, func(*events.Event) {}) }

// LoadSharing is Load for a second state. It passes each job's acceptance through share, such as the first's Share.
func LoadSharing(r io.Reader, share func(*events.Event)) (*State, error) {
	return load(records{bufio.NewReaderSize(r, chunkBytes), 2 * runtime.GOMAXPROCS(0)}, share)
}

// Share replaces an acceptance by the state's own copy, if it has one, since that is half of a job's memory.
func (s *State) Share(accepted *events.Event) {
	entry := s.withID(accepted.Subject)
	if entry != nil && entry.job != nil && entry.job.Accepted.Sequence == accepted.Sequence {
		*accepted = entry.job.Accepted
	}
}

// Check reads a snapshot as Load does, and returns its sequence. It keeps to one core, lets each job go
// once it has been read, and also opens each archive.
func Check(r io.Reader) (uint64, error) {
	st, err := load(records{Reader: bufio.NewReaderSize(r, chunkBytes)}, nil)
	if err != nil {
		return 0, err
	}
	return st.Sequence, nil
}

// load keeps the jobs only if it has share.
func load(from records, share func(*events.Event)) (*State, error) {
	head, err := readHead(from)
	if err != nil {
		return nil, err
	}
	l := loader{State: New(), share: share}
	l.head(head)
	if l.messages, err = head.Messages.table(); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Sites, l.site); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Reservations, l.reservation); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Submissions, l.submission); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Jobs, l.job); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Archives, l.archive); err != nil {
		return nil, err
	}
	if err := decodeEach(from, head.Accounts, l.account); err != nil {
		return nil, err
	}
	// Reading on to the end also lets the source check its digest.
	if _, err := from.ReadByte(); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, errors.New("it goes on after its last job"))
	}
	return l.State, l.link(head)
}

func readHead(from records) (head snapshotHead, err error) {
	var level struct{ Format int }
	line, err := from.line()
	if err := cmp.Or(err, json.Unmarshal(line, &level)); err != nil {
		return head, err
	}
	if level.Format > Format {
		return head, TooNewError{"the snapshot", level.Format}
	}
	if level.Format < 1 {
		return head, errors.New("it has no format level")
	}
	err = json.Unmarshal(line, &head)
	if err == nil && slices.Contains(head.Teams, nil) {
		err = errors.New("a team is empty")
	}
	return head, err
}

// loader builds a state from a snapshot's records. It has a method for each kind of record.
type loader struct {
	*State
	share          func(*events.Event)
	indexed, rated bool // as in the head
	found          []*Entry
	live           []*Job // with an attempt that has not ended
}

func (l *loader) keepsJobs() bool { return l.share != nil }

func (l *loader) head(head snapshotHead) {
	l.level = head.Format
	l.Sequence = head.Sequence
	l.clock = head.Clock
	l.Policy = config.FillPolicy(head.Policy)
	l.FleetVersion = head.FleetVersion
	l.LastFreed = head.LastFreed
	l.LongestGrace = head.LongestGrace
	l.expired = head.Expired
	l.writers = orEmpty(head.Writers)
	l.NonPreemptible = orEmpty(head.NonPreemptible)
	for _, secret := range head.Secrets {
		l.secrets[KeyOfSecret(secret.Team, secret.Secret)] = secret.Secret
	}
	l.expansions = head.Expansions
	l.positionsFrom = head.PositionsFrom
	l.unpublished = orEmpty(head.Unpublished)
	l.indexed = head.Indexed
	l.rated = head.Rated
	l.ratedFrom = head.RatedFrom
	l.replaced = orEmpty(head.Replaced)
	l.restored = head.Restored
	l.Notices = head.Notices.clone()
	for _, array := range head.Arrays {
		l.arrays[array.ID] = &array
	}
	for _, record := range head.JobLedger {
		l.jobLedger[record.key()] = &record
	}
	l.deviceTypesOf(head.DeviceTypes)
	for _, team := range head.Teams {
		team.Users = orEmpty(team.Users)
		team.RunTimes = orEmpty(team.RunTimes)
		for user, known := range team.RunTimes {
			team.RunTimes[user] = slices.DeleteFunc(known, (*RunTimes).isDamaged)
		}
		team.InUse = orEmpty(team.InUse)
		team.NonPreemptible = orEmpty(team.NonPreemptible)
		team.InUseBy, team.paying = map[string]map[string]int64{}, map[string]*Job{}
		l.teams[team.Name] = team
	}
	l.listLimited()
}

func orEmpty[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}

func (l *loader) site(stored *storedSite) error {
	site := new(stored.Site)
	site.meteredAt = stored.MeteredAt
	site.milliByID = map[string]int{}
	site.DeviceTypes = l.deviceTypesOf(site.GPUs)
	l.siteByKey[siteKey{site.Name, site.IsOffer}] = site
	l.updateFingerprint(site)
	site.alignMilli()
	l.listQuota(site, +1)
	if !site.Removed {
		l.sites = append(l.sites, site)
	}
	return nil
}

func (l *loader) reservation(stored *storedReservation) error {
	r := new(stored.Reservation)
	r.ReservationRequested, _ = r.Requested.Data.(*events.ReservationRequested)
	if r.ReservationRequested == nil {
		return errors.New("a reservation lacks its request")
	}
	r.Team = r.Requested.Team
	r.hours = stored.Hours
	r.Extended = orEmpty(r.Extended)
	r.promised = map[*Site]*events.Machine{}
	for _, machine := range stored.Promised {
		site := l.Node(machine.Name)
		if site == nil {
			return fmt.Errorf("reservation %s has the unknown node %q", r.ID, machine.Name)
		}
		r.Nodes = append(r.Nodes, site)
		r.promised[site] = &machine
	}
	l.addReservation(r)
	if r.Grant != nil && !r.Over() {
		l.addToCalendar(r)
		for _, site := range r.Nodes {
			site.Reservations = withReservation(site.Reservations, r)
		}
	}
	return nil
}

// restoreJob works out what a stored job leaves out.
func (s *State) restoreJob(stored *storedJob) (*Job, error) {
	job := new(stored.Job)
	job.JobAccepted = job.accepted()
	if job.JobAccepted == nil {
		return nil, errors.New("a job lacks its acceptance")
	}
	job.Team = job.Accepted.Team
	job.Within = s.reservationByID[job.Reservation]
	job.failedDependency = stored.FailedDependency
	if stored.Updated != nil {
		job.update(stored.Updated)
	}
	for _, attempt := range stored.Attempts {
		attempt.Reservation = s.reservationByID[attempt.Within]
		job.Attempts = append(job.Attempts, new(attempt.Attempt))
	}
	job.UpdateShape()
	return job, nil
}

func (l *loader) job(stored *storedJob) error {
	if l.keepsJobs() {
		l.share(&stored.Accepted)
	}
	job, err := l.restoreJob(stored)
	if err != nil {
		return err
	}
	for _, attempt := range job.Attempts {
		if slices.ContainsFunc(attempt.Tasks, func(task events.Task) bool { return l.SiteOf(task) == nil }) {
			return fmt.Errorf("job %s has a task on an unknown node", job.ID)
		}
	}
	if !l.keepsJobs() {
		return nil
	}
	if err := l.entry(entryOf(job)); err != nil {
		return err
	}
	l.relink(job, stored)
	return nil
}

// entry takes that of a job, with or without its details.
func (l *loader) entry(entry *Entry) error {
	if entry.Ended != "" && !entry.Expired {
		l.ended = append(l.ended, entry)
	}
	sub, _ := l.submissionOf(entry.ID)
	if sub == nil && entry.job != nil && entry.job.Array != "" {
		return fmt.Errorf("job %s is of an unknown array", entry.ID)
	}
	if sub == nil {
		l.found = append(l.found, entry)
		return nil
	}
	l.listMember(sub, entry)
	if entry.Ended != "" {
		sub.noteEnded(events.IndicesFrom(entry.Index, entry.Index), entry.Ended)
	}
	return nil
}

func (l *loader) submission(stored *storedSubmission) error {
	sub := new(stored.Submission)
	sub.ArrayAccepted, _ = sub.Accepted.Data.(*events.ArrayAccepted)
	if sub.ArrayAccepted == nil || l.arrays[sub.Array] == nil {
		return errors.New("an array lacks its acceptance or its record")
	}
	l.initSubmission(sub)
	for i := range stored.Blocks {
		stored.Blocks[i].Accepted = sub.Accepted
		block, err := l.restoreJob(&stored.Blocks[i])
		if err != nil || !block.IsBlock() {
			return cmp.Or(err, errors.New("a block has no members"))
		}
		block.submission = sub
		sub.blocks = append(sub.blocks, block)
		if block.State.Final() {
			sub.noteEnded(block.Members, block.State)
		}
		l.relink(block, &stored.Blocks[i])
	}
	entry := entryOf(sub.template)
	l.byID.set(entry.ID, entry)
	l.ordered = append(l.ordered, entry) // for its members, until link lists all
	l.found = append(l.found, entry)
	return nil
}

// relink puts a job or a block back on the lists that it was on.
func (l *loader) relink(job *Job, stored *storedJob) {
	if job.submission == nil {
		job.Within.addJob(job)
	}
	switch {
	case job.State == events.Queued:
		l.addToClass(job, stored.Early, stored.ClassSince)
	case job.live(len(job.Attempts)) != nil:
		l.live = append(l.live, job)
	}
	if stored.Placed {
		l.placed[job.ID] = job
	}
	if stored.Abandoned {
		l.abandoned[job.key()] = job
	}
	if job.Hold != nil {
		l.holding[job.ID] = job
	}
}

func (l *loader) archive(stored *storedArchive) error {
	next := &archive{compressed: stored.Compressed}
	for i, entry := range stored.Entries {
		if entry == nil || !entry.Ended.Final() {
			return errors.New("an archived job has not finished")
		}
		entry.archive = next
		// Opening one job tests the checksum of them all.
		if (l.keepsJobs() && !l.indexed) || (!l.keepsJobs() && i == len(stored.Entries)-1) {
			job, err := l.readArchived(entry)
			if err != nil {
				return fmt.Errorf("the archive with job %s: %w", entry.ID, err)
			}
			entry.noteEnd(job, entry.EndSequence)
		}
		if !l.keepsJobs() {
			continue
		}
		if !entry.Expired {
			l.archived++
		}
		if err := l.entry(entry); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) account(stored *storedAccount) error {
	if !l.rated && !stored.Priced { // format level 1 stored no cost for these
		for i := range stored.Spent {
			stored.Spent[i].Cost = stored.Spent[i].GPUHours * l.gpuRate(stored.Model)
		}
	}
	l.ledger[stored.Account] = stored.Spent
	return nil
}

// link works out what needs all the records.
func (l *loader) link(head snapshotHead) error {
	slices.SortFunc(l.sites, compareSites)
	l.numberSites(0)
	for _, window := range head.Maintenance {
		l.addMaintenance(window)
	}
	slices.SortFunc(l.found, func(a, b *Entry) int { return cmp.Compare(a.Sequence, b.Sequence) })
	for i, entry := range l.found {
		if entry.Sequence == 0 || (i > 0 && entry.Sequence == l.found[i-1].Sequence) {
			return fmt.Errorf("job %s has no sequence of its own", entry.ID)
		}
		entry.number = head.Numbers[entry.Sequence]
	}
	l.reindex(l.found)
	slices.SortFunc(l.ended, func(a, b *Entry) int {
		return cmp.Or(cmp.Compare(a.EndSequence, b.EndSequence), cmp.Compare(a.Index, b.Index))
	})
	if slices.ContainsFunc(l.ended[:l.archived], func(entry *Entry) bool { return entry.archive == nil }) {
		return errors.New("a job that is open has finished before one in an archive")
	}
	slices.SortFunc(l.live, func(a, b *Job) int { return cmp.Compare(a.Last().Sequence, b.Last().Sequence) })
	for _, job := range l.live {
		for i, task := range job.Last().Tasks {
			site := l.SiteOf(task)
			site.book(PlacedTask{job, &job.Last().Tasks[i]}, +1)
		}
		l.countPlaced(job, +1)
		l.Entry(job.ID).array.noteStart(job.Last().StartedAt) // format level 1 has no record of that
	}
	for _, site := range l.sites {
		l.countDevices(site, +1)
	}
	for _, id := range head.Undecided {
		if l.reservationByID[id] == nil {
			return fmt.Errorf("the unknown reservation %q is undecided", id)
		}
		l.undecided = append(l.undecided, l.reservationByID[id])
	}
	return nil
}
