package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Reservation is a booking of whole nodes, from its request on. A refused one is forgotten.
type Reservation struct {
	*events.ReservationRequested `json:"-"`
	Team                         string       `json:"-"`
	Requested                    events.Event `json:"requested,omitzero"`
	// Grant is kept whole, as the answer to a repeated request. It is nil until the matcher has decided.
	Grant *events.Event `json:"grant,omitzero"`

	Backend string `json:"backend,omitzero"`
	// End stays as it is on a release, since the jobs that run on must still be gone by then.
	Start    time.Time                   `json:"start,omitzero"`
	End      time.Time                   `json:"end,omitzero"`
	Nodes    []*Site                     `json:"-"`
	Clearing []string                    `json:"clearing,omitzero"`
	Opened   bool                        `json:"opened,omitzero"`
	Degraded *events.ReservationDegraded `json:"degraded,omitzero"`
	// ClosedAt is set once it is over, and Release if it was given up.
	ClosedAt time.Time     `json:"closed_at,omitzero"`
	Release  *events.Event `json:"release,omitzero"`

	// Extending is the extensions that the matcher has yet to decide, and Extended the verdicts of those that it has granted.
	Extending []events.Event          `json:"extending,omitzero"`
	Extended  map[string]events.Event `json:"extended,omitzero"`

	// Changed is the sequence of the last fact about it or one of its nodes.
	Changed uint64 `json:"changed,omitzero"`
	// The newest fact about it, which is the cause of the next.
	LastEventID string `json:"last_event_id,omitzero"`
	TraceParent string `json:"trace_parent,omitzero"`

	promised    map[*Site]*events.Machine
	hours       events.GPUHours
	jobs        []*Job
	submissions []*Submission
}

// Over reports whether the reservation has ended or been released.
func (r *Reservation) Over() bool { return !r.ClosedAt.IsZero() }

// Has reports whether a site is one of its nodes.
func (r *Reservation) Has(site *Site) bool { return r.promised[site] != nil }

// Promised returns one of its nodes as it was when it joined.
func (r *Reservation) Promised(site *Site) events.Machine { return *r.promised[site] }

// Jobs returns the jobs that name it, oldest first, but for those on shelves.
func (r *Reservation) Jobs() []*Job { return r.jobs }

// addJob takes a nil reservation, for a job that names none.
func (r *Reservation) addJob(job *Job) {
	if r != nil {
		at, _ := slices.BinarySearchFunc(r.jobs, job, byAge)
		r.jobs = slices.Insert(r.jobs, at, job)
	}
}

// blocks returns the queued blocks that name the reservation.
func (r *Reservation) blocks() (blocks []*Job) {
	for _, sub := range r.submissions {
		for _, block := range sub.blocks {
			if block.State == events.Queued {
				blocks = append(blocks, block)
			}
		}
	}
	return blocks
}

// QueuedInBlocks counts the queued members that name it, and are not among Jobs.
func (r *Reservation) QueuedInBlocks() (members int) {
	for _, block := range r.blocks() {
		members += block.Size()
	}
	return members
}

// NodeNames lists its nodes.
func (r *Reservation) NodeNames() []string { return NamesOf(r.Nodes) }

// NamesOf lists the names of sites.
func NamesOf(sites []*Site) []string {
	names := make([]string, len(sites))
	for i, site := range sites {
		names[i] = site.Name
	}
	return names
}

// Fact wraps data as a fact about the reservation.
func (r *Reservation) Fact(data any) events.Event {
	return events.Event{Team: r.Team, Subject: r.ID, CausationID: r.LastEventID, TraceParent: r.TraceParent, Data: data}
}

// HowItEnded completes a sentence about a reservation that is over or past its end.
func (r *Reservation) HowItEnded() string {
	if r.Release != nil {
		return "was released by " + r.Release.Data.(*events.ReservationReleased).By + " at " + events.FormatTime(r.ClosedAt)
	}
	return "ended at " + events.FormatTime(r.End)
}

// Reservation returns the reservation with this ID, or nil.
func (s *State) Reservation(id string) *Reservation { return s.reservationByID[id] }

// Reservations returns every reservation, in the order in which they were requested.
func (s *State) Reservations() []*Reservation { return s.reservations }

// Calendar returns the reservations that are granted and not over, by their start.
func (s *State) Calendar() []*Reservation { return s.calendar }

// Undecided returns the reservations with a request that the matcher has yet to answer, oldest first.
func (s *State) Undecided() []*Reservation { return s.undecided }

// NamedReservation returns a team's newest reservation of a name, or nil.
func (s *State) NamedReservation(team, name string) *Reservation {
	for _, r := range slices.Backward(s.reservationsByName[name]) {
		if r.Team == team {
			return r
		}
	}
	return nil
}

// FindReservation takes an ID, TEAM/NAME, or a name, which means that of the caller's team if
// there is one. It finds other teams' too, since everyone can see the calendar.
func (s *State) FindReservation(caller Caller, reference string) (*Reservation, *events.Refusal) {
	team, name, qualified := strings.Cut(reference, "/")
	if !qualified {
		team, name = caller.Team, reference
	}
	found := cmp.Or(s.reservationByID[reference], s.NamedReservation(team, name))
	if found != nil {
		return found, nil
	}
	for _, r := range s.reservationsByName[reference] {
		if found != nil && !found.Over() && !r.Over() {
			return nil, caller.Refuse(events.CodeAmbiguous, "%s could be %s/%[1]s or %[3]s/%[1]s; write one of those", name, found.Team, r.Team)
		}
		if found == nil || found.Over() {
			found = r
		}
	}
	if found == nil {
		return nil, caller.Refuse(events.CodeNotFound, "there is no reservation %.80q; berth reserve list shows them", reference)
	}
	return found, nil
}

func (s *State) applyToReservation(fact events.Event) {
	r := s.reservationByID[fact.Subject]
	if requested, ok := fact.Data.(*events.ReservationRequested); ok && r == nil {
		r = NewReservation(fact, requested)
		s.addReservation(r)
	} else if r == nil || r.Over() || !s.changeReservation(r, fact) {
		return
	}
	r.Changed, r.LastEventID, r.TraceParent, s.LastFreed = s.Sequence, fact.ID, fact.TraceParent, s.Sequence
	waits := s.reservationByID[r.ID] == r && !r.Over() && (r.Grant == nil || len(r.Extending) > 0)
	if i := slices.Index(s.undecided, r); waits && i < 0 {
		s.undecided = append(s.undecided, r)
	} else if !waits && i >= 0 {
		s.undecided = slices.Delete(s.undecided, i, i+1)
	}
}

func (s *State) addReservation(r *Reservation) {
	s.reservationByID[r.ID], s.reservations = r, append(s.reservations, r)
	s.reservationsByName[r.Name] = append(s.reservationsByName[r.Name], r)
}

func (s *State) removeReservation(r *Reservation) {
	delete(s.reservationByID, r.ID)
	s.reservations = without(s.reservations, r)
	s.reservationsByName[r.Name] = without(s.reservationsByName[r.Name], r)
	if len(s.reservationsByName[r.Name]) == 0 {
		delete(s.reservationsByName, r.Name)
	}
}

// NewReservation returns a reservation as it stands after its request.
func NewReservation(fact events.Event, requested *events.ReservationRequested) *Reservation {
	return &Reservation{
		ReservationRequested: requested, Team: fact.Team, Requested: fact, Start: requested.Start, End: requested.End,
		Extended: map[string]events.Event{},
	}
}

// changeReservation reports whether the fact had an effect. Only the matcher gives nodes
// away, so what it grants cannot have been promised meanwhile.
func (s *State) changeReservation(r *Reservation, fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.ReservationGranted:
		if r.Grant != nil {
			return false
		}
		r.Grant, r.Backend, r.Start, r.End = new(fact), data.Backend, data.Start, data.End
		s.calendar = withReservation(s.calendar, r)
		s.assignNodes(r, data.Nodes)
	case *events.ReservationRefused:
		if data.Extension != "" || r.Grant != nil {
			return r.removeExtension(data.Extension)
		}
		s.removeReservation(r)
	case *events.ReservationReleased:
		r.Release = new(fact)
		s.closeReservation(r, fact.Time)
	default:
		return r.Grant != nil && s.changeGranted(r, fact)
	}
	return true
}

func (s *State) changeGranted(r *Reservation, fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.ReservationExtending:
		r.Extending = append(r.Extending, fact)
	case *events.ReservationExtended:
		if !r.removeExtension(data.Extension) {
			return false
		}
		r.End, r.Extended[data.Extension] = data.End, fact
		for _, site := range s.sites {
			s.markChanged(site) // its jobs may be on other nodes too
		}
	case *events.ReservationReassigned:
		r.Clearing, s.FleetVersion = data.Clearing, s.Sequence
		s.assignNodes(r, data.Nodes)
	case *events.ReservationOpened:
		r.Opened = true
	case *events.ReservationDegraded:
		r.Degraded = data
	case *events.ReservationRestored:
		r.Degraded = nil
	case *events.ReservationClosed:
		if !data.End.Equal(r.End) {
			return false
		}
		s.closeReservation(r, r.End)
	default:
		return false
	}
	return true
}

// removeExtension takes an extension off the undecided ones, and reports whether it was one.
func (r *Reservation) removeExtension(extension string) bool {
	i := r.IndexOfExtension(extension)
	if i >= 0 {
		r.Extending = slices.Delete(r.Extending, i, i+1)
	}
	return i >= 0
}

// IndexOfExtension returns the position of an extension in Extending, or -1.
func (r *Reservation) IndexOfExtension(extension string) int {
	return slices.IndexFunc(r.Extending, func(fact events.Event) bool {
		return fact.Data.(*events.ReservationExtending).Extension == extension
	})
}

func (s *State) assignNodes(r *Reservation, names []string) {
	s.releaseNodes(r)
	s.setNodes(r, names)
	for _, site := range r.Nodes {
		s.changeSite(site, func() { site.Reservations = withReservation(site.Reservations, r) })
	}
}

func (s *State) setNodes(r *Reservation, names []string) {
	was := r.promised
	r.Nodes, r.promised = nil, map[*Site]*events.Machine{}
	for _, name := range names {
		if site := s.Node(name); site != nil {
			r.Nodes, r.promised[site] = append(r.Nodes, site), cmp.Or(was[site], new(site.Machine))
		}
	}
}

// PreviewReservation returns a copy of a reservation as it would stand after the facts of one decision.
func (s *State) PreviewReservation(r *Reservation, facts []events.Event, now time.Time) *Reservation {
	imagined := *r
	for _, fact := range facts {
		switch data := fact.Data.(type) {
		case *events.ReservationGranted:
			imagined.Grant, imagined.Backend, imagined.Start, imagined.End = &fact, data.Backend, data.Start, data.End
			s.setNodes(&imagined, data.Nodes)
		case *events.ReservationReassigned:
			if data.ID == r.ID {
				s.setNodes(&imagined, data.Nodes)
			}
		case *events.ReservationExtended:
			imagined.End = data.End
		case *events.ReservationReleased:
			imagined.hours, imagined.Release, imagined.ClosedAt = r.Hours(now), &fact, cmp.Or(r.ClosedAt, now)
			imagined.hours.Remaining = 0
		}
	}
	return &imagined
}

func (s *State) releaseNodes(r *Reservation) {
	for _, site := range r.Nodes {
		s.changeSite(site, func() { site.Reservations = without(site.Reservations, r) })
	}
}

func (s *State) closeReservation(r *Reservation, at time.Time) {
	s.releaseNodes(r)
	s.calendar = without(s.calendar, r)
	r.ClosedAt, r.Degraded, r.Extending = at, nil, nil
	for _, job := range r.jobs {
		if job.State == events.Queued {
			s.queueOrAbandon(job, at)
		}
	}
	for _, block := range r.blocks() {
		s.queueOrAbandon(block, at)
	}
}

func withReservation(byStart []*Reservation, r *Reservation) []*Reservation {
	i, _ := slices.BinarySearchFunc(byStart, r, func(a, b *Reservation) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Requested.Sequence, b.Requested.Sequence))
	})
	return slices.Insert(byStart, i, r)
}

func without(list []*Reservation, r *Reservation) []*Reservation {
	return slices.DeleteFunc(list, func(other *Reservation) bool { return other == r })
}
