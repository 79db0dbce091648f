package view

import (
	"strconv"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// mostTableVariables bounds the work for each job.
const mostTableVariables = 32

// table fills a JobTable.
type table struct {
	events.JobTable
	st        *state.State
	variables []string
	positions map[traitsKey]int // in Shared
	texts     map[string]int    // numbers each traitsKey's text
	text      []byte            // a buffer
	bytes     int               // about how many the answer has
}

// traitsKey is equal for two jobs only if their traits are.
type traitsKey struct {
	team, user, workdir, reservation string
	shape                            state.Shape // stands for the pools
	state                            events.State
	reason                           events.Code
	time                             events.Duration
	priority, exitCode, text         int
	paused, hasExited, requeues      bool
	arrayNumber                      uint64
}

// JobTable is a page of the jobs that a query selects, without the cost of a status for each.
func JobTable(st *state.State, caller state.Caller, q events.JobTableQuery) (events.JobTable, error) {
	if len(q.Env) > mostTableVariables {
		return events.JobTable{}, caller.Refuse(events.CodeInvalid, "env may name up to %d variables",
			mostTableVariables)
	}
	t := &table{st: st, variables: q.Env, positions: map[traitsKey]int{}, texts: map[string]int{}}
	var err error
	t.Next, err = fillPage(st, caller, q.JobsQuery, t)
	return t.JobTable, err
}

func (t *table) weight() int { return (t.bytes + 1023) / 1024 }

func (t *table) addJob(job *state.Job, entry *state.Entry) {
	spec := &job.Spec
	key := traitsKey{
		team: job.Team, user: job.User, workdir: spec.Workdir, reservation: spec.Reservation, shape: job.GangShape,
		state: job.State, time: spec.Time, priority: job.Priority(), text: t.numberText(spec),
		paused: job.Paused && !job.State.Final(), requeues: spec.Requeue == nil || *spec.Requeue,
		arrayNumber: entry.InArray().Number(),
	}
	if job.State == events.Queued || job.State.Final() {
		key.reason = reason(t.st, job).Code
	}
	if job.Outcome.ExitCode != nil {
		key.hasExited, key.exitCode = true, *job.Outcome.ExitCode
	}
	position, known := t.positions[key]
	if !known || job.Expired { // a summary has no shape
		position = t.share(&events.JobTraits{
			Team: job.Team, User: job.User, Spec: t.trim(spec), State: job.State, Reason: key.reason,
			ExitCode: job.Outcome.ExitCode, Paused: key.paused, ArrayNumber: key.arrayNumber,
		})
		t.positions[key] = position
	}
	history := events.History{Attempts: len(job.Attempts), FinishedAt: timeOrNil(job.FinishedAt)}
	if attempt := job.Last(); attempt != nil && job.State != events.Queued {
		history.StartedAt, history.EndedAt = timeOrNil(attempt.StartedAt), timeOrNil(attempt.EndedAt)
		for _, task := range attempt.Tasks {
			history.Sites = append(history.Sites, task.Site())
		}
	}
	t.addRow(events.JobRow{
		ID: job.ID, Name: job.Name, Number: t.st.Number(job.ID), SubmittedAt: job.Accepted.Time, Index: job.Index(),
		History: history,
	}, position)
}

// addStatus takes that of an array, or of some members.
func (t *table) addStatus(status events.Job, _ *state.Entry) {
	traits := &events.JobTraits{
		Team: status.Team, User: status.User, Spec: t.trim(&status.Spec), State: status.State,
		Reason: status.Reason.Code, ExitCode: status.ExitCode, Paused: status.Paused, ArrayNumber: status.ArrayNumber,
		Counts: status.Counts, Range: status.Range, Indices: status.Indices,
	}
	traits.Spec.Array = status.Spec.Array
	t.addRow(events.JobRow{
		ID: status.ID, Name: status.Name, Number: status.Number, SubmittedAt: status.SubmittedAt,
		History: events.History{FinishedAt: status.FinishedAt},
	}, t.share(traits))
}

// numberText gives equal numbers to specs that agree in the lists and variables that a table keeps.
func (t *table) numberText(spec *events.JobSpec) int {
	t.text = appendKey(appendKey(t.text[:0], spec.NodeNames...), spec.ExcludeNodes...)
	for _, name := range t.variables {
		t.text = appendKey(t.text, spec.Env[name])
	}
	number, known := t.texts[string(t.text)]
	if !known {
		number = len(t.texts)
		t.texts[string(t.text)] = number
	}
	return number
}

// appendKey adds a list of texts to a map's key, so that no other lists give the same.
func appendKey(key []byte, texts ...string) []byte {
	for _, text := range texts {
		key = append(append(strconv.AppendInt(key, int64(len(text)), 10), ':'), text...)
	}
	return append(key, ';')
}

func (t *table) trim(spec *events.JobSpec) events.JobSpec {
	kept := events.JobSpec{
		Workdir: spec.Workdir, NodeNames: spec.NodeNames, ExcludeNodes: spec.ExcludeNodes, Time: spec.Time,
		Reservation: spec.Reservation, Priority: spec.Priority, Requeue: spec.Requeue, Env: map[string]string{},
	}
	for _, name := range t.variables {
		if value := spec.Env[name]; value != "" {
			kept.Env[name] = value
		}
	}
	for _, pool := range spec.Pools {
		kept.Pools = append(kept.Pools, events.Pool{Nodes: pool.Nodes, Resources: pool.Resources})
	}
	return kept
}

func (t *table) share(traits *events.JobTraits) (position int) {
	encoded, _ := json.Marshal(traits) // only a command can fail to encode
	t.bytes += len(encoded)
	t.Shared = append(t.Shared, traits)
	return len(t.Shared) - 1
}

func (t *table) addRow(row events.JobRow, traits int) {
	const numbersBytes, timesBytes = 40, 180
	var history *events.History
	if row.Attempts > 0 || row.FinishedAt != nil {
		history = new(row.History)
		t.bytes += timesBytes
	}
	for _, site := range row.Sites {
		t.bytes += len(site) + len(`"",`)
	}
	t.bytes += numbersBytes + len(row.ID) + len(row.Name)
	t.IDs, t.Numbers = append(t.IDs, row.ID), append(t.Numbers, row.Number)
	t.Names, t.SubmittedAt = append(t.Names, row.Name), append(t.SubmittedAt, row.SubmittedAt.Unix())
	t.Indexes, t.Histories = append(t.Indexes, row.Index), append(t.Histories, history)
	t.Traits = append(t.Traits, traits)
}
