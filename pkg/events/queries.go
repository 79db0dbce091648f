package events

import (
	"time"

	"github.com/berth/berth/internal/support/json"
)

// The names of the queries. Each is a JSON request on QuerySubject with a QueryReply as its answer.
const (
	QueryJob     = "job"     // JobQuery gives Job
	QueryJobs    = "jobs"    // JobsQuery gives JobsPage
	QueryWhy     = "why"     // JobQuery gives Plan
	QueryPlan    = "plan"    // JobSpec gives Plan
	QueryNodes   = "nodes"   // NodesQuery gives NodesPage
	QueryOffers  = "offers"  // an empty object gives a list of OfferStatus
	QueryOutput  = "output"  // OutputQuery gives OutputPage
	QueryEvents  = "events"  // EventsQuery gives EventsPage
	QueryTeams   = "teams"   // an empty object gives a list of TeamStatus
	QueryUsage   = "usage"   // UsageQuery gives Usage
	QuerySecrets = "secrets" // an empty object gives a list of Secret

	QueryReservation     = "reservation"      // ReservationQuery gives Reservation
	QueryReservations    = "reservations"     // ReservationsQuery gives ReservationsPage
	QueryReservationPlan = "reservation-plan" // ReservationPlanQuery gives Reservation
)

// QueryReply has either a result or an error.
type QueryReply struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  *Refusal        `json:"error,omitempty"`
	// Raw follows the JSON and a NUL, for a query that has asked for that.
	Raw []byte `json:"-"`
}

// Error makes a refusal an error.
func (r *Refusal) Error() string { return r.Reason.Message }

// JobQuery names a job or an array by its ID, a unique prefix of it, its number or its name;
// or members like grid[3-7].
type JobQuery struct {
	Job string `json:"job"`
	// Wait holds the answer back for a few seconds at most while the job has not ended.
	Wait bool `json:"wait,omitempty"`
	// Attempt, with Wait, also ends the wait once the job has been placed so many times.
	Attempt int `json:"attempt,omitempty"`
	// TasksFrom asks for the tasks of this attempt and the ones before it, which an answer has omitted.
	TasksFrom int `json:"tasks_from,omitempty"`
}

// Job is all that is known about a job. With Counts, it is about an array or some of its members.
type Job struct {
	ID          string     `json:"id"`
	Number      uint64     `json:"number,omitempty" jsonschema:"names it as its ID does; later jobs have higher ones, with gaps; an array of separate jobs has none"`
	Name        string     `json:"name"`
	Team        string     `json:"team"`
	User        string     `json:"user"`
	Spec        JobSpec    `json:"spec"`
	State       State      `json:"state"`
	ExitCode    *int       `json:"exit_code"`
	Reason      Reason     `json:"reason"`
	SubmittedAt time.Time  `json:"submitted_at"`
	StartedAt   *time.Time `json:"started_at" jsonschema:"when its gang first started"`
	FinishedAt  *time.Time `json:"finished_at"`
	Attempts    []Attempt  `json:"attempts"`
	Warnings    []string   `json:"warnings,omitempty"`
	Expired     bool       `json:"expired,omitempty" jsonschema:"it has ended, and only a summary of it is kept: no attempts, and no output"`
	Paused      bool       `json:"paused,omitempty"`
	Replaces    string     `json:"replaces,omitempty" jsonschema:"the ID of the job that it is a rerun of"`
	ReplacedBy  string     `json:"replaced_by,omitempty" jsonschema:"the ID of its rerun"`
	Namesakes   []string   `json:"namesakes,omitempty" jsonschema:"if it was found by its name: some other jobs of that name that ran beside it"`

	ArrayID     string            `json:"array_id,omitempty" jsonschema:"of a member or an array"`
	ArrayNumber uint64            `json:"array_number,omitempty" jsonschema:"of a member or an array"`
	Parameters  map[string]string `json:"parameters,omitempty" jsonschema:"of a member: its point in the sweep"`
	Counts      map[State]int     `json:"counts,omitempty" jsonschema:"of an array: its members by state"`
	Range       string            `json:"range,omitempty" jsonschema:"of an array: all its indices, up to 1,000 ranges"`
	Indices     Indices           `json:"indices,omitempty" jsonschema:"of an array: the members that this is about, unless that is all"`
	Failed      Indices           `json:"failed,omitempty" jsonschema:"of an array: its failed members, up to 1,000 ranges; the jobs query lists them all"`
}

// Reference names the same job, array or members in any later query or request.
func (j *Job) Reference() string {
	if j.Indices == nil {
		return j.ID
	}
	return j.ID + "[" + j.Indices.String() + "]"
}

// Size is how many jobs the status is about.
func (j *Job) Size() (jobs int) {
	for _, count := range j.Counts {
		jobs += count
	}
	return max(1, jobs)
}

// Attempt is one placement of a job and what came of it.
type Attempt struct {
	Number       int        `json:"number"`
	State        State      `json:"state"`
	Backend      string     `json:"backend"`
	Tasks        []Task     `json:"tasks"`
	TasksOmitted bool       `json:"tasks_omitted,omitempty" jsonschema:"they would make the answer too large; ask for them with tasks_from"`
	Stage        bool       `json:"stage,omitempty" jsonschema:"it runs the job's stage"`
	Reservation  string     `json:"reservation,omitempty" jsonschema:"the ID of the reservation that it runs in"`
	Reason       *Reason    `json:"reason,omitempty" jsonschema:"why it stops or has ended"`
	PlacedAt     time.Time  `json:"placed_at"`
	StartedAt    *time.Time `json:"started_at"`
	EndedAt      *time.Time `json:"ended_at"`
	IdleHours    float64    `json:"idle_gpu_hours,omitempty" jsonschema:"for how long its GPUs are known to have been idle"`
}

// JobsQuery lists jobs, oldest first. Most of its fields are those of a Selector.
type JobsQuery struct {
	All    bool     `json:"all,omitempty"` // also those that have ended, as with Jobs or States
	Tag    string   `json:"tag,omitempty"`
	User   string   `json:"user,omitempty"`
	After  uint64   `json:"after,omitempty"` // the Next of the page before
	Jobs   []string `json:"jobs,omitempty"`
	Name   string   `json:"name,omitempty"`
	States []State  `json:"states,omitempty"`
	Node   string   `json:"node,omitempty"`
	Team   string   `json:"team,omitempty"`
	// Arrays gives one entry for an array, in place of its members.
	Arrays bool `json:"arrays,omitempty"`
	// Brief leaves the commands out of the specs.
	Brief bool `json:"brief,omitempty"`
	// For selects as a wait or a request does: only the caller's jobs, unless User or Team is given, and at least one.
	For Purpose `json:"for,omitempty"`
}

// Purpose is what a list of jobs is wanted for.
type Purpose string

// The purposes.
const (
	ForWait   Purpose = "wait"
	ForChange Purpose = "change"
)

// Query lists what the selector picks, ended or not.
func (s Selector) Query(purpose Purpose) JobsQuery {
	return JobsQuery{
		All:    true,
		For:    purpose,
		Jobs:   s.Jobs,
		Name:   s.Name,
		Tag:    s.Tag,
		States: s.States,
		Node:   s.Node,
		User:   s.User,
		Team:   s.Team,
	}
}

// Selector is the part of the query that picks jobs.
func (q JobsQuery) Selector() Selector {
	return Selector{Jobs: q.Jobs, Name: q.Name, Tag: q.Tag, States: q.States, Node: q.Node, User: q.User, Team: q.Team}
}

// JobsPage is part of a list of jobs.
type JobsPage struct {
	Jobs []Job  `json:"jobs"`
	Next uint64 `json:"next,omitempty"` // absent on the last page
}

// Verdict says whether a job fits.
type Verdict string

// The verdicts.
const (
	Now   Verdict = "now"
	Later Verdict = "later"
	Never Verdict = "never"
)

// Plan says where a job runs or would run, or why it does not.
type Plan struct {
	Verdict  Verdict        `json:"verdict"`
	Start    *time.Time     `json:"start" jsonschema:"null if it is not known"`
	Estimate *StartEstimate `json:"estimate,omitempty" jsonschema:"where start is not known, or past run times suggest an earlier one"`
	Position int            `json:"position,omitempty" jsonschema:"the place in line among the jobs that want the same nodes, from 1"`
	Expected []string       `json:"expected_nodes,omitempty" jsonschema:"where a job that waits is expected to start"`
	Tasks    []Task         `json:"tasks"`
	Stage    *Task          `json:"stage,omitempty" jsonschema:"where the stage would run first; the rest is about the gang that follows it"`
	Reasons  []Reason       `json:"reasons" jsonschema:"a summary first, then the nodes counted by reason"`
	Remedies []string       `json:"remedies" jsonschema:"changes that the matcher has checked"`
	Price    Price          `json:"price,omitempty" jsonschema:"per hour"`
	Warnings []string       `json:"warnings,omitempty"`
	Sizing   string         `json:"sizing,omitempty" jsonschema:"how many reducers the workers' bandwidth calls for"`
	Backends []BackendPlan  `json:"backends,omitempty" jsonschema:"only in the answer to plan: each backend, in the job's order"`
}

// StartEstimate is when a job may start, going by how long jobs have run before. It is no promise.
type StartEstimate struct {
	Start    time.Time `json:"start"`
	Earliest time.Time `json:"earliest"`
	Latest   time.Time `json:"latest"`
}

// BackendPlan is what would become of a job that asked for one backend alone.
type BackendPlan struct {
	Name    string     `json:"name"`
	Kind    string     `json:"kind"`
	Paid    bool       `json:"paid"`
	Allowed bool       `json:"allowed" jsonschema:"the job as it is may go there"`
	Verdict Verdict    `json:"verdict"`
	Start   *time.Time `json:"start" jsonschema:"null if it is not known"`
	Price   Price      `json:"price,omitempty" jsonschema:"per hour"`
	Reason  *Reason    `json:"reason,omitempty" jsonschema:"why it would wait, or be refused"`
}

// NodesQuery lists nodes by name.
type NodesQuery struct {
	After string `json:"after,omitempty"` // the Next of the page before
	// Names, if it has any, leaves out the other nodes.
	Names []string `json:"names,omitempty"`
	// Distinct leaves out most nodes that have the backend, the hardware and the features of another.
	Distinct bool `json:"distinct,omitempty"`
	// Free leaves out the nodes that are known to have no free GPU.
	Free bool `json:"free,omitempty"`
	// Brief gives a NodeRow for each node, and once what nodes have in common: their state, drain, CPU and labels, and
	// the name, kind, model, size and state of each GPU.
	Brief bool `json:"brief,omitempty"`
}

// NodesPage is part of a list of nodes.
type NodesPage struct {
	Nodes []NodeStatus `json:"nodes"`
	Next  string       `json:"next,omitempty"` // absent on the last page

	Rows    []NodeRow        `json:"rows,omitempty" jsonschema:"with brief: one for each node"`
	LeftOut map[GPUState]int `json:"left_out,omitempty" jsonschema:"with free: counts the GPUs of the other nodes"`
}

// NodeRow is what a node has of its own in a brief list. Its fields are those of a NodeStatus.
type NodeRow struct {
	Name        string  `json:"name"`
	Address     string  `json:"address,omitempty"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	Booked      Booking `json:"booked"`
	Tasks       int     `json:"tasks"`
	Like        int     `json:"like" jsonschema:"the position in nodes of the rest of its status"`
}

// NodeStatus is a node and what is booked on it.
type NodeStatus struct {
	Node
	State       Health            `json:"state"`
	Drained     bool              `json:"drained" jsonschema:"also while it is in maintenance"`
	DrainReason string            `json:"drain_reason,omitempty"`
	Maintenance []Maintenance     `json:"maintenance,omitempty" jsonschema:"the windows that it is in or will be in, by their start"`
	Quarantines map[string]string `json:"quarantines,omitempty" jsonschema:"the reason for each quarantined device, by its ID"`
	Held        bool              `json:"held,omitempty" jsonschema:"it is being kept for a queued job of any team"`
	HeldFor     []string          `json:"held_for,omitempty" jsonschema:"the queued jobs, of those that the caller may see, for which it is being kept"`
	Reservation *NodeReservation  `json:"reservation,omitempty" jsonschema:"the one that it is in, or will be in next"`
	Booked      Booking           `json:"booked"`
	Tasks       int               `json:"tasks"`
	GPUs        []GPUStatus       `json:"gpus"`
}

// OfferStatus is an offer and how much of it can be had. Its GPUs are one of its own, and how many it has.
type OfferStatus struct {
	Name        string `json:"name"`
	Backend     string `json:"backend"`
	GPU         *GPU   `json:"gpu,omitempty"`
	GPUs        int    `json:"gpus"`
	CPUMilli    int64  `json:"cpu_milli"`
	MemoryBytes int64  `json:"memory_bytes"`
	Paid        bool   `json:"paid"`
	Price       Price  `json:"price,omitempty" jsonschema:"per machine and hour"`
	Estimated   bool   `json:"estimated,omitempty" jsonschema:"the price is berth's estimate, and not the operator's"`
	Limit       int    `json:"limit"`
	InUse       int    `json:"in_use" jsonschema:"by berth's jobs"`
	Free        int    `json:"free"`
	Reservation string `json:"reservation,omitempty" jsonschema:"it is only for jobs that name this"`
	Message     string `json:"message,omitempty" jsonschema:"why it takes no work for now"`
}

// GPUState says whether a device can be had.
type GPUState string

// The states of a device.
const (
	GPUFree         GPUState = "free"
	GPUPartlyUsed   GPUState = "partly_used"
	GPUUsed         GPUState = "used"
	GPUReserved     GPUState = "reserved" // idle, in a reservation that has begun
	GPUHeld         GPUState = "held"     // idle, on a node that is being kept for a queued job
	GPUBusyOutside  GPUState = "externally_busy"
	GPUFaulty       GPUState = "faulty"
	GPUInQuarantine GPUState = "quarantined"
	GPUUnavailable  GPUState = "unavailable" // never handed out, or its node is silent
)

// GPUStatus is a device and what is booked on it.
type GPUStatus struct {
	GPU
	Node        string           `json:"node"`
	Simulated   bool             `json:"simulated"`
	State       GPUState         `json:"state"`
	FreeMilli   int              `json:"free_milli"`
	Jobs        []string         `json:"jobs" jsonschema:"the jobs on it that the caller may see"`
	Reservation *NodeReservation `json:"reservation,omitempty" jsonschema:"the one that its node is in, or will be in next"`
	Load        *GPULoad         `json:"load,omitempty" jsonschema:"absent where no agent has lately read it"`
}

// IdlePercent is the utilisation below which a GPU counts as idle.
const IdlePercent = 5

// GPULoad is the driver's word on how hard a card works.
type GPULoad struct {
	Percent       int        `json:"percent" jsonschema:"the part of the time in which a kernel ran"`
	MemoryUsedMiB int64      `json:"memory_used_mib"`
	At            time.Time  `json:"at"`
	IdleSince     *time.Time `json:"idle_since,omitempty" jsonschema:"since when every reading has been below 5 percent"`
}

// OutputQuery reads what the tasks of one attempt have printed.
type OutputQuery struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	Rank    *int   `json:"rank,omitempty"`
	After   uint64 `json:"after,omitempty"` // the Next of the page before
	// Tail, in place of After, begins with the last so many lines, up to MaxTailLines.
	Tail *int `json:"tail,omitempty"`
	// Wait holds the answer back for a few seconds at most while there is nothing new.
	Wait bool `json:"wait,omitempty"`
}

// MaxTailLines is the most that OutputQuery.Tail may be.
const MaxTailLines = 10_000

// OutputPage is part of an attempt's output.
type OutputPage struct {
	Output []Output `json:"output"`
	Next   uint64   `json:"next"`
	More   bool     `json:"more"` // more can be read at once, or is on its way from a task that has ended
	Done   bool     `json:"done"` // the attempt has ended, and this is the last of its output
	// Ends comes with Done. What lies between a task's last output and its end is missing.
	Ends []OutputEnd `json:"ends,omitempty"`
}

// OutputEnd is where the output of a task that has ended stops.
type OutputEnd struct {
	Task   int   `json:"task"`
	Bytes  int64 `json:"bytes" jsonschema:"how much it is known to have written"`
	Unsent bool  `json:"unsent,omitempty" jsonschema:"the last of that has not arrived from its node, and still may"`
	Cut    bool  `json:"cut,omitempty" jsonschema:"berth lost sight of the task, so it may have written more"`
}

// Output is a run of bytes that one task wrote. It may begin or end in the middle of a line.
// One without data only marks the end of a gap.
type Output struct {
	Task   int    `json:"task"` // the position in the attempt's tasks
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
	// Offset counts the bytes that the task wrote before, on both streams together. A jump
	// in it means that the output in between is missing: it was past limits.output, or dropped
	// to make room.
	Offset int64 `json:"offset"`
}

// EventsQuery reads the facts that the caller may see.
type EventsQuery struct {
	// After is the sequence after which to start. Without it, the facts start at the oldest kept.
	After *uint64 `json:"after,omitempty"`
	// Last, instead of After, starts so many facts before the end of the log.
	Last *uint64 `json:"last,omitempty"`
	Job  string  `json:"job,omitempty"`
	Team string  `json:"team,omitempty"`
	// Node selects the facts about a node and its GPUs, and about the jobs and reservations that are given it.
	Node string `json:"node,omitempty"`
	// Types selects any of these: whole, like berth.job.placed.v1, or short, like job.placed or job.
	Types []string `json:"types,omitempty"`
	// Since and Until bound the facts' times. A duration counts back from now.
	Since When `json:"since,omitempty"`
	Until When `json:"until,omitempty"`
	// Wait holds the answer back for a few seconds at most while there is nothing new.
	Wait bool `json:"wait,omitempty"`
}

// EventsPage is a run of facts.
type EventsPage struct {
	Events []Event `json:"events"`
	Next   uint64  `json:"next"` // the After of the next page
	Head   uint64  `json:"head"` // the newest sequence in the log
}
