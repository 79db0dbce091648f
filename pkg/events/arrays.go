package events

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The types of the facts about arrays. The first two each stand for one fact about each of
// some members. Subscribers and tails get those too, although the log does not store them.
const (
	TypeArrayAccepted  = "berth.array.accepted.v1"
	TypeArrayChanged   = "berth.array.changed.v1"
	TypeArrayPublished = "berth.array.published.v1"
)

// NounArray is the noun of the facts about an array.
const NounArray = "array"

// MemberID is the ID of the job with an index, of those that one ArrayAccepted has brought.
func MemberID(accepted string, index int) string { return accepted + "-" + strconv.Itoa(index) }

// SplitMemberID reverses MemberID.
func SplitMemberID(id string) (accepted string, index int, ok bool) {
	accepted, digits, found := strings.Cut(id, "-")
	if !found { // most IDs, for which the parser would allocate an error
		return accepted, 0, false
	}
	number, err := strconv.ParseUint(digits, 10, 31)
	return accepted, int(number), err == nil && (digits == "0" || digits[0] != '0')
}

// ArrayAccepted is the verdict on a valid request to submit an array, whose ID it gives.
// A rerun of members has one too, with an ID of its own and the array's in Array.
type ArrayAccepted struct {
	JobAccepted
	Indices  Indices `json:"indices"`
	Limit    int     `json:"limit,omitempty" jsonschema:"the most members that run at once"`
	Tag      string  `json:"tag" jsonschema:"each member has it as a tag, and as array.name"`
	Separate bool    `json:"separate,omitempty" jsonschema:"only in a reply: the key is of an array that was submitted as separate jobs, whose IDs the jobs query gives"`
}

// Member returns the acceptance of the member with an index.
func (a *ArrayAccepted) Member(index int) *JobAccepted {
	member := a.JobAccepted
	member.ID = MemberID(a.ID, index)
	member.Key = ""
	member.Sequence, member.Number = 0, 0
	member.Resolved = nil
	member.Spec.Array = &ArrayMember{Name: a.Tag, Index: index, Limit: a.Limit}
	member.Spec.Tags = append(slices.Clip(a.Spec.Tags), a.Tag)
	member.Spec.Sweep = nil
	member.Parameters = a.Spec.Sweep.At(index)
	if member.Parameters != nil {
		member.Spec.Env = maps.Clone(member.Parameters)
		maps.Copy(member.Spec.Env, a.Spec.Env)
	}
	return &member
}

// ArrayChanged says the same of each of some members, none of which had been placed when it was
// decided. It has exactly one of the facts.
type ArrayChanged struct {
	ID         string         `json:"id" jsonschema:"of the acceptance that brought the members"`
	Indices    Indices        `json:"indices"`
	Waiting    *JobWaiting    `json:"waiting,omitempty"`
	Updated    *JobUpdated    `json:"updated,omitempty"`
	Paused     *JobPaused     `json:"paused,omitempty"`
	Resumed    *JobResumed    `json:"resumed,omitempty"`
	Cancelling *JobCancelling `json:"cancelling,omitempty"`
	Finished   *JobFinished   `json:"finished,omitempty"`
}

// NewArrayChanged says of members what data says of one job.
func NewArrayChanged(accepted string, indices Indices, data any) *ArrayChanged {
	changed := &ArrayChanged{ID: accepted, Indices: indices}
	changed.Waiting, _ = data.(*JobWaiting)
	changed.Updated, _ = data.(*JobUpdated)
	changed.Paused, _ = data.(*JobPaused)
	changed.Resumed, _ = data.(*JobResumed)
	changed.Cancelling, _ = data.(*JobCancelling)
	changed.Finished, _ = data.(*JobFinished)
	return changed
}

// Of returns the data of the fact about the job with an ID, or nil if this release does not know it.
func (c *ArrayChanged) Of(id string) any {
	switch {
	case c.Waiting != nil:
		return c.Waiting
	case c.Finished != nil:
		return c.Finished
	case c.Updated != nil:
		updated := *c.Updated
		updated.ID = id
		return &updated
	case c.Paused != nil:
		return &JobPaused{ID: id, Name: c.Paused.Name, By: c.Paused.By}
	case c.Resumed != nil:
		return &JobResumed{ID: id, Name: c.Resumed.Name, By: c.Resumed.By}
	case c.Cancelling != nil:
		cancelling := *c.Cancelling
		cancelling.ID = id
		return &cancelling
	}
	return nil
}

// ArrayPublished says that plain subscribers have been sent the members' facts,
// so that no later instance sends them again.
type ArrayPublished struct {
	Fact string `json:"fact" jsonschema:"the ID of the array's newest fact that this is true of"`
}

// Members returns the indices of the members that a fact stands for. Most stand for none.
func (e *Event) Members() Indices {
	switch data := e.Data.(type) {
	case *ArrayAccepted:
		return data.Indices
	case *ArrayChanged:
		return data.Indices
	}
	return nil
}

// AcceptanceID returns the ID from which those of a fact's Members derive.
func (e *Event) AcceptanceID() string {
	switch data := e.Data.(type) {
	case *ArrayAccepted:
		return data.ID
	case *ArrayChanged:
		return data.ID
	}
	return ""
}

// ForMember returns the fact about one of Members. It has the sequence of the fact that stands for it.
func (e *Event) ForMember(index int) Event {
	fact := *e
	fact.ID, fact.CausationID = e.ID+"-"+strconv.Itoa(index), e.ID
	fact.Subject = MemberID(e.AcceptanceID(), index)
	switch data := e.Data.(type) {
	case *ArrayAccepted:
		fact.Data = data.Member(index)
	case *ArrayChanged:
		fact.Data = data.Of(fact.Subject)
	}
	return fact
}
