// Package admission is intake's core. It decides whether a request is valid and allowed,
// and gives every request a verdict, even one that cannot be read.
package admission

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// MaxRequestBytes bounds a request, with its inherited environment.
const MaxRequestBytes = 1 << 20

const maxKeyBytes = 1024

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

// Read takes a CloudEvent in the structured or the binary mode. NATS and HTTP share
// the headers, whose keys are in Go's canonical form.
func Read(caller state.Caller, header http.Header, body []byte) *Request {
	r := &Request{Caller: caller, Type: events.TypeJobSubmit, TraceParent: header.Get(events.ExtensionTraceParent), body: body}
	in, err := r.readEnvelope(header, body)
	switch {
	case len(body) > MaxRequestBytes:
		r.Refusal = caller.Refuse(events.CodeTooLarge, "the request is larger than %s; keep large inputs in files", events.Size(MaxRequestBytes))
	case err != nil:
		r.Refusal = caller.Refuse(events.CodeMalformed, "this is not a valid CloudEvent: %v", err)
	default:
		r.TraceParent = cmp.Or(events.Extension(in, events.ExtensionTraceParent), r.TraceParent)
		r.readData(in)
	}
	return r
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
	key := r.id
	switch data := r.Data.(type) {
	case *events.JobSpec:
		if jobspec.HasDependencies(data) && len(keys) > 0 {
			return false // it may name a job of this batch
		}
	case *events.JobCancel:
		if data.ID == "" {
			key = r.Type // a selector takes a look at every job
		}
	case *events.JobPause, *events.JobResume, *events.JobRequeue, *events.JobSignal, *events.JobRerun,
		*events.JobUpdate, *events.TeamSet, *events.ReservationSpec, *events.ReservationExtend, *events.ReservationRelease:
		key = r.Type // each changes what the one before has left
	}
	if r.Type != first.Type || keys[key] {
		return false
	}
	if key != "" {
		keys[key] = true
	}
	return true
}

func (r *Request) readData(in event.Event) {
	var err error
	r.unkeyed = in.Source() == events.UnkeyedSource
	switch in.Type() {
	case events.TypeJobSubmit:
		r.id = deriveID("job", r.Caller.Team, r.Caller.User, in.Source(), in.ID())
		var job events.JobSpec
		job, err = jobspec.DecodeJob(in.Data())
		if err != nil {
			r.Refusal = Refuse(r.Caller, events.CodeInvalidSpec, err)
			return
		}
		r.Data, r.digest = &job, digest(jobspec.Normalize(job))
		if job.IsArray() && len(job.Sweep) == 0 {
			r.firstMemberKey = deriveID("job", r.Caller.Team, r.Caller.User, in.Source(), in.ID()+"#0")
		}
		r.Environment, err = events.DecodeEnvironment(events.Extension(in, events.ExtensionEnvironment))
		r.Environment = jobspec.Inheritable(r.Environment)
	case events.TypeJobCancel, events.TypeJobUpdate, events.TypeJobPause, events.TypeJobResume, events.TypeJobRequeue, events.TypeJobSignal, events.TypeJobRerun:
		r.id, r.Data = deriveID(in.Type(), r.Caller.Team, r.Caller.User, in.Source(), in.ID()), events.NewData(in.Type())
		err = readControl(in, r.Data)
	case events.TypeReservationCreate:
		r.id, r.Data = deriveID("reservation", r.Caller.Team, r.Caller.User, in.Source(), in.ID()), &events.ReservationSpec{}
		err = document.DecodeData(in.Data(), r.Data)
	case events.TypeReservationExtend:
		extend := &events.ReservationExtend{}
		r.id = deriveID("extension", r.Caller.Team, r.Caller.User, in.Source(), in.ID())
		r.Data, err = extend, readAboutReservation(in, extend, &extend.ID)
	case events.TypeReservationRelease:
		release := &events.ReservationRelease{}
		r.Data, err = release, readAboutReservation(in, release, &release.ID)
	case events.TypeSecretSet:
		set := &events.SecretSet{}
		r.Data, err = set, readSecret(in.Data(), set)
	default:
		if !slices.Contains(events.RequestTypes(), in.Type()) {
			r.Refusal = r.Caller.Refuse(events.CodeUnknownType, "%.100q is not a request that berth knows; the types are %s", in.Type(),
				strings.Join(events.RequestTypes(), ", "))
			return
		}
		r.Data = events.NewData(in.Type())
		err = document.DecodeData(in.Data(), r.Data)
	}
	r.Type = in.Type()
	if err != nil {
		r.Refusal = Refuse(r.Caller, events.CodeInvalid, err)
	}
}

func readControl(in event.Event, data any) error {
	if err := document.DecodeData(in.Data(), data); err != nil {
		return err
	}
	id, selector := targetOf(data)
	if *id == "" && selector.IsZero() {
		*id = in.Subject()
	}
	switch {
	case *id == "" && selector.IsZero():
		return errors.New("no job is named; give its ID as id in the data, or as the event's subject, or give select")
	case *id != "" && !selector.IsZero():
		return errors.New("id and select both say which jobs are meant; keep one")
	}
	return nil
}

func targetOf(data any) (id *string, selector *events.Selector) {
	value := reflect.ValueOf(data).Elem()
	return value.FieldByName("ID").Addr().Interface().(*string), value.FieldByName("Select").Addr().Interface().(*events.Selector)
}

func readAboutReservation(in event.Event, data any, id *string) error {
	*id = in.Subject()
	err := document.DecodeData(in.Data(), data)
	if err == nil && *id == "" {
		err = errors.New("no reservation is named; give its ID as id in the data, or as the event's subject")
	}
	return err
}

// readSecret never quotes what it was given, since any part of that may be the value.
func readSecret(data []byte, set *events.SecretSet) error {
	if document.DecodeData(data, set) != nil {
		return errors.New(`the data must be like {"name": "HF_TOKEN", "value": "...", "shared": false}`)
	}
	var problems document.Problems
	jobspec.CheckVariable(&problems, "name", set.Name)
	if len(problems) > 0 {
		return errors.New("name: a secret is named like an environment variable (letters, digits and _), and not like one that berth sets")
	}
	jobspec.CheckArgument(&problems, "value", set.Name+"="+set.Value)
	if len(problems) > 0 {
		return problems
	}
	return nil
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
