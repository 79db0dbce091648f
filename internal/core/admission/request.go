package admission

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// maxSpecBytes bounds a normalized spec, so that its fact stays below the smallest max_payload.
const maxSpecBytes = 768 << 10

// Request is a message from a user, read as far as can be done without the state.
type Request struct {
	Caller      state.Caller
	ID          string
	Type        string // TypeJobSubmit if the type is not known
	TraceParent string
	Data        any
	Environment []string
	// Refusal is set if the request is at fault whatever the state.
	Refusal *events.Refusal

	id     string // of the job, reservation or extension that it asks for
	digest string // of the job that it asks for
	// firstMemberKey is what the first member of its array would have, had each been sent alone.
	firstMemberKey string
	unkeyed        bool
	body           []byte // it tells apart the rejections of requests with one ID
}

// Submission is the request to submit a spec that has been read and validated already.
func Submission(caller state.Caller, source, key string, job events.JobSpec) *Request {
	return &Request{
		Caller: caller, ID: key, Type: events.TypeJobSubmit, Data: &job, digest: digest(jobspec.Normalize(job)),
		id: deriveID("job", caller.Team, caller.User, source, key),
	}
}

// Booking is the request for a reservation that has been read already.
func Booking(caller state.Caller, source, key string, asked events.ReservationSpec) *Request {
	return &Request{
		Caller: caller, ID: key, Type: events.TypeReservationCreate, Data: &asked,
		id: deriveID("reservation", caller.Team, caller.User, source, key),
	}
}

// Joins reports whether a request can be decided on the same state as the first of a batch,
// and written with it. Keys lists what the batch already touches, and gains this one's.
func (r *Request) Joins(first *Request, keys map[string]bool) bool {
	job, isJob := r.Data.(*events.JobSpec)
	if isJob && jobspec.HasDependencies(job) && len(keys) > 0 {
		return false // it may name a job of this batch
	}
	key := r.id
	cancel, isCancel := r.Data.(*events.JobCancel)
	cancelsBySelector := isCancel && cancel.ID == "" // which looks at every job
	if !handlers[r.Type].batches || cancelsBySelector {
		key = r.Type
	}
	if r.Type != first.Type || keys[key] {
		return false
	}
	if key != "" {
		keys[key] = true
	}
	return true
}

// Refuse turns an error from reading a document into a refusal that lists each problem.
func Refuse(caller state.Caller, code events.Code, err error) *events.Refusal {
	refusal := caller.Refuse(code, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	if problems, ok := errors.AsType[document.Problems](err); ok {
		refusal.Reason.Field, refusal.Reasons = problems[0].Field, problems.Reasons(code)
	}
	return refusal
}

func deriveID(parts ...string) string {
	text := make([]byte, 0, 128)
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	sum := sha256.Sum256(text)
	return state.IDEncoding.EncodeToString(sum[:10])[:state.IDLength]
}

// digest identifies a normalized spec. Keys that are added later leave it as it was,
// because an absent key adds nothing to the JSON.
func digest(normalized events.JobSpec) string {
	encoded, _ := json.Marshal(normalized) // a spec that was read always encodes
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}
