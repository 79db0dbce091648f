package events

import "time"

// NounReservation is the noun of every fact about a reservation.
const NounReservation = "reservation"

// The types of the requests about reservations. The data of a create request is a ReservationSpec.
const (
	TypeReservationCreate  = "berth.reservation.create.v1"
	TypeReservationExtend  = "berth.reservation.extend.v1"
	TypeReservationRelease = "berth.reservation.release.v1"
)

// The types of the facts about reservations.
const (
	TypeReservationRequested  = "berth.reservation.requested.v1"
	TypeReservationGranted    = "berth.reservation.granted.v1"
	TypeReservationRefused    = "berth.reservation.refused.v1"
	TypeReservationExtending  = "berth.reservation.extending.v1"
	TypeReservationExtended   = "berth.reservation.extended.v1"
	TypeReservationReassigned = "berth.reservation.reassigned.v1"
	TypeReservationOpened     = "berth.reservation.opened.v1"
	TypeReservationDegraded   = "berth.reservation.degraded.v1"
	TypeReservationRestored   = "berth.reservation.restored.v1"
	TypeReservationClosed     = "berth.reservation.closed.v1"
	TypeReservationReleased   = "berth.reservation.released.v1"
)

// ReservationSpec asks for whole nodes from a start to an end.
type ReservationSpec struct {
	Name       string            `json:"name" jsonschema:"what the team's jobs give as reservation"`
	Team       string            `json:"team,omitempty" jsonschema:"the default is the caller's; only an admin may name another"`
	Nodes      *int              `json:"nodes,omitempty" jsonschema:"how many; the default is 1, or as many as node_names has"`
	NodeNames  []string          `json:"node_names,omitempty" jsonschema:"exactly these nodes"`
	Resources  Resources         `json:"resources,omitzero" jsonschema:"the least that each node must have"`
	NodeLabels map[string]string `json:"node_labels,omitempty" jsonschema:"labels that every node must have"`
	Same       string            `json:"same,omitempty" jsonschema:"keep the nodes within one value of this node label"`
	Backends   []string          `json:"backends,omitempty" jsonschema:"names or kinds, by preference; the default is all that cost nothing"`
	Start      When              `json:"start,omitempty" jsonschema:"RFC 3339, or +DURATION from now; the default is now"`
	For        Duration          `json:"for,omitempty" jsonschema:"its length; give this or until"`
	Until      When              `json:"until,omitempty" jsonschema:"its end"`
	LendIdle   bool              `json:"lend_idle,omitempty" jsonschema:"preemptible jobs may borrow the nodes while the team does not need them"`
}

// Size is the number of nodes that is asked for.
func (r *ReservationSpec) Size() int {
	if r.Nodes == nil {
		return max(1, len(r.NodeNames))
	}
	return *r.Nodes
}

// ReservationExtend asks to move a reservation's end later.
type ReservationExtend struct {
	ID    string   `json:"id,omitempty" jsonschema:"the reservation's ID or name; the default is the event's subject"`
	For   Duration `json:"for,omitempty" jsonschema:"the time to add; give this or until"`
	Until When     `json:"until,omitempty" jsonschema:"the new end"`
}

// ReservationRelease asks to give a reservation up. Jobs that run in it run on until it would have ended.
type ReservationRelease struct {
	ID string `json:"id,omitempty" jsonschema:"the reservation's ID or name; the default is the event's subject"`
}

// ReservationRequested says that a create request is valid. The matcher then grants or refuses it.
type ReservationRequested struct {
	ID      string          `json:"id"`
	Name    string          `json:"name"`
	User    string          `json:"user"`
	ByAdmin bool            `json:"by_admin,omitempty"`
	Spec    ReservationSpec `json:"spec" jsonschema:"as it was sent"`
	Start   time.Time       `json:"start"`
	End     time.Time       `json:"end"`
}

// ReservationGranted is the verdict on a create request that can be kept.
type ReservationGranted struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Backend  string    `json:"backend"`
	Nodes    []string  `json:"nodes"`
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Warnings []string  `json:"warnings,omitempty"`
}

// ReservationRefused is the verdict on a valid create or extend request that cannot be kept.
type ReservationRefused struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Extension string `json:"extension,omitempty" jsonschema:"set if only this extension is refused, and the reservation stands"`
	Refusal
}

// ReservationExtending says that an extend request is valid. The matcher then grants or refuses it.
type ReservationExtending struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Extension string    `json:"extension" jsonschema:"derived from the request's idempotency key"`
	By        string    `json:"by"`
	ByAdmin   bool      `json:"by_admin,omitempty"`
	For       Duration  `json:"for,omitempty"`
	Until     time.Time `json:"until,omitzero"`
}

// ReservationExtended is the verdict on an extend request that can be kept.
type ReservationExtended struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Extension string    `json:"extension"`
	End       time.Time `json:"end"`
}

// ReservationReassigned gives all of a reservation's nodes, after some have been replaced.
type ReservationReassigned struct {
	ID    string   `json:"id"`
	Name  string   `json:"name"`
	Nodes []string `json:"nodes"`
	// Clearing is the replacements that were busy, where jobs that cannot be evicted may finish.
	Clearing []string `json:"clearing,omitempty" jsonschema:"those of the nodes on which earlier jobs are left to finish"`
	Message  string   `json:"message"`
}

// ReservationOpened says that jobs can run in a reservation.
type ReservationOpened struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// ReservationDegraded says that some of a reservation's nodes cannot be had, and no like node is free.
type ReservationDegraded struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Missing []string `json:"missing"`
	Message string   `json:"message"`
}

// ReservationRestored says that a degraded reservation is whole again.
type ReservationRestored struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// ReservationClosed says that a reservation has reached its end.
type ReservationClosed struct {
	ID   string    `json:"id"`
	Name string    `json:"name"`
	End  time.Time `json:"end" jsonschema:"the end that is meant; void if the reservation has been extended"`
}

// ReservationReleased is the verdict on a valid release request.
type ReservationReleased struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	By   string `json:"by"`
}

// ReservationState is where a reservation stands.
type ReservationState string

// The states of a reservation. The last two are final.
const (
	ReservationIsPending  ReservationState = "pending" // the matcher has yet to answer
	ReservationIsUpcoming ReservationState = "upcoming"
	ReservationIsOpen     ReservationState = "open"
	ReservationIsDegraded ReservationState = "degraded" // upcoming or open, but not whole
	ReservationIsEnded    ReservationState = "ended"
	ReservationIsReleased ReservationState = "released"
)

// Reservation is a reservation's status. Of another team's, a member sees only the calendar's part.
type Reservation struct {
	ID       string           `json:"id"`
	Name     string           `json:"name"`
	Team     string           `json:"team"`
	State    ReservationState `json:"state"`
	Start    time.Time        `json:"start"`
	End      time.Time        `json:"end" jsonschema:"for one that was released, when that happened"`
	Backend  string           `json:"backend"`
	Nodes    []string         `json:"nodes"`
	GPUs     map[string]int   `json:"gpus" jsonschema:"on all its nodes, by model"`
	LendIdle bool             `json:"lend_idle"`
	External bool             `json:"external,omitempty" jsonschema:"its backend keeps it, and berth can only use it"`
	Missing  []string         `json:"missing,omitempty" jsonschema:"those of its nodes that cannot be had"`
	Message  string           `json:"message,omitempty" jsonschema:"why it is degraded"`

	User     string           `json:"user,omitempty"`
	Spec     *ReservationSpec `json:"spec,omitempty"`
	GPUHours *GPUHours        `json:"gpu_hours,omitempty"`
	Running  int              `json:"running,omitempty" jsonschema:"how many jobs run in it"`
	Queued   int              `json:"queued,omitempty" jsonschema:"how many jobs that name it wait"`
	Warnings []string         `json:"warnings,omitempty"`
}

// GPUHours says what has become of a reservation's GPUs so far, and how much is to come.
type GPUHours struct {
	Used        float64 `json:"used" jsonschema:"by its own jobs"`
	Lent        float64 `json:"lent" jsonschema:"to other jobs"`
	Idle        float64 `json:"idle"`
	Unavailable float64 `json:"unavailable" jsonschema:"out of service, or busy outside berth"`
	Remaining   float64 `json:"remaining"`
}

// ReservationQuery names a reservation by its ID, its name, or TEAM/NAME.
type ReservationQuery struct {
	Reservation string `json:"reservation"`
}

// ReservationsQuery lists reservations in the order in which they were requested.
type ReservationsQuery struct {
	All   bool   `json:"all,omitempty"`   // also those that are over
	After uint64 `json:"after,omitempty"` // the Next of the page before
}

// ReservationsPage is part of a list of reservations.
type ReservationsPage struct {
	Reservations []Reservation `json:"reservations"`
	Next         uint64        `json:"next,omitempty"` // absent on the last page
}

// ReservationPlanQuery asks how a reservation would stand after one request. It changes nothing.
type ReservationPlanQuery struct {
	Create  *ReservationSpec    `json:"create,omitempty"`
	Extend  *ReservationExtend  `json:"extend,omitempty"`
	Release *ReservationRelease `json:"release,omitempty"`
}

// NodeReservation is the reservation that a node is in, or will be in next.
type NodeReservation struct {
	ID    string    `json:"id"`
	Name  string    `json:"name"`
	Team  string    `json:"team"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}
