package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// summary is what is left of a job whose details have expired, beside its entry. It answers a request that repeats
// the job's key, and whoever waits for the job.
type summary struct {
	SpecDigest  string         `json:"spec_digest"`
	SubmittedAt time.Time      `json:"submitted_at"`
	Outcome     events.Outcome `json:"outcome"`
}

// leavesSummary is true of three kinds of job. One with a key that its user chose may be submitted again.
// One that failed must not be missed by a wait for its tag or name. And only a rerun says that the job
// before it no longer counts.
func (e *Entry) leavesSummary() bool {
	return !e.Unkeyed || e.Expired || e.array != nil || e.Ended == events.Failed || e.Replaces != ""
}

// summary skips the rest of an archived job, since an expiry reads thousands while the fold waits.
func (e *Entry) summary() *summary {
	if e.job != nil {
		return &summary{e.job.SpecDigest, e.job.Accepted.Time, e.job.Outcome}
	}
	var stored struct {
		Accepted struct {
			Time time.Time `json:"time"`
			Data struct {
				SpecDigest string `json:"spec_digest"`
			} `json:"data"`
		} `json:"accepted"`
		Outcome events.Outcome `json:"outcome"`
	}
	e.mustBeReadable(e.decodeLine(&stored))
	return &summary{stored.Accepted.Data.SpecDigest, stored.Accepted.Time, stored.Outcome}
}

// keepOnlySummaries drops the details of some entries. Each team's go into archives together, as they will expire.
func keepOnlySummaries(entries []*Entry) {
	slices.SortFunc(entries, func(a, b *Entry) int {
		return cmp.Or(strings.Compare(a.Team, b.Team), cmp.Compare(a.EndSequence, b.EndSequence),
			cmp.Compare(a.Sequence, b.Sequence))
	})
	for rest := entries; len(rest) > 0; {
		count, err := archiveFirst(rest, func(entry *Entry) any { return entry.summary() })
		rest[0].mustBeReadable(err) // what has come from JSON can be encoded
		rest = rest[count:]
	}
	for _, entry := range entries {
		entry.Expired = true
		entry.Reservation, entry.Environment, entry.Snapshot = "", "", ""
		entry.SpecBytes, entry.Shape = 0, 0
	}
}

// readSummary returns a job with nothing in its spec but what finds it.
func (e *Entry) readSummary() (*Job, error) {
	var stored summary
	if err := e.decodeLine(&stored); err != nil {
		return nil, err
	}
	accepted := &events.JobAccepted{
		ID: e.ID, Key: e.Key, Name: e.Name, User: e.User, SpecDigest: stored.SpecDigest,
		Warnings: []string{"this job has ended, and its spec, attempts and output have expired"},
		Spec:     events.JobSpec{Name: e.Name, Tags: e.Tags},
	}
	if e.Array != "" {
		accepted.Spec.Array = &events.ArrayMember{Name: e.Array, Index: e.Index, Limit: e.ArrayLimit}
	}
	fact := events.Event{
		ID:       "expired-" + e.ID,
		Source:   Source("intake"),
		Subject:  e.ID,
		Time:     stored.SubmittedAt,
		Team:     e.Team,
		Sequence: e.Sequence,
		Data:     accepted,
	}
	return &Job{
		JobAccepted:  accepted,
		Accepted:     fact,
		Team:         e.Team,
		AttemptSpec:  &accepted.Spec,
		Expired:      true,
		State:        e.Ended,
		Outcome:      stored.Outcome,
		FinishedAt:   e.FinishedAt,
		LastSequence: e.EndSequence,
	}, nil
}
