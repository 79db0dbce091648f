package admission

import (
	"cmp"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// MaxRequestBytes bounds a request, with its inherited environment.
const MaxRequestBytes = 1 << 20

// Read takes a CloudEvent in the structured or the binary mode. NATS and HTTP share
// the headers, whose keys are in Go's canonical form.
func Read(caller state.Caller, header http.Header, body []byte) *Request {
	r := &Request{Caller: caller, Type: events.TypeJobSubmit, body: body}
	r.TraceParent = header.Get(events.ExtensionTraceParent)
	in, err := r.readEnvelope(header, body)
	if len(body) > MaxRequestBytes {
		r.Refusal = caller.Refuse(events.CodeTooLarge,
			"the request is larger than %s; keep large inputs in files", events.Size(MaxRequestBytes))
		return r
	}
	if err != nil {
		r.Refusal = caller.Refuse(events.CodeMalformed, "this is not a valid CloudEvent: %v", err)
		return r
	}
	r.TraceParent = cmp.Or(events.Extension(in, events.ExtensionTraceParent), r.TraceParent)
	r.unkeyed = in.Source() == events.UnkeyedSource
	h, known := handlers[in.Type()]
	if !known {
		r.Refusal = caller.Refuse(events.CodeUnknownType, "%.100q is not a request that berth knows; the types are %s",
			in.Type(), strings.Join(events.RequestTypes(), ", "))
		return r
	}
	r.Type = in.Type()
	if err := h.read(r, in); err != nil {
		r.Refusal = Refuse(caller, events.CodeInvalid, err)
	}
	return r
}

// idOf derives the ID of what a request makes from its idempotency key, so that a repeat finds it.
func (r *Request) idOf(kind, source, key string) string {
	return deriveID(kind, r.Caller.Team, r.Caller.User, source, key)
}

func readData(r *Request, in event.Event) error {
	r.Data = events.NewData(in.Type())
	return document.DecodeData(in.Data(), r.Data)
}

func readJob(r *Request, in event.Event) error {
	r.id = r.idOf("job", in.Source(), in.ID())
	job, err := jobspec.DecodeJob(in.Data())
	if err != nil {
		r.Refusal = Refuse(r.Caller, events.CodeInvalidSpec, err)
		return nil // a bad spec has a code of its own
	}
	r.Data = &job
	r.digest = digest(jobspec.Normalize(job))
	if job.IsArray() && len(job.Sweep) == 0 {
		r.firstMemberKey = r.idOf("job", in.Source(), in.ID()+"#0")
	}
	environment, err := events.DecodeEnvironment(events.Extension(in, events.ExtensionEnvironment))
	r.Environment = jobspec.Inheritable(environment)
	return err
}

// readControl reads a request whose data has the fields ID and Select, of which exactly one says which jobs are meant.
func readControl(r *Request, in event.Event) error {
	r.id = r.idOf(in.Type(), in.Source(), in.ID())
	if err := readData(r, in); err != nil {
		return err
	}
	data := reflect.ValueOf(r.Data).Elem()
	id := data.FieldByName("ID")
	selects := !data.FieldByName("Select").Interface().(events.Selector).IsZero()
	if id.String() == "" && !selects {
		id.SetString(in.Subject())
	}
	switch {
	case id.String() == "" && !selects:
		return errors.New("no job is named; give its ID as id in the data, or as the event's subject, or give select")
	case id.String() != "" && selects:
		return errors.New("id and select both say which jobs are meant; keep one")
	}
	return nil
}

func readBooking(r *Request, in event.Event) error {
	r.id = r.idOf("reservation", in.Source(), in.ID())
	return readData(r, in)
}

func readExtension(r *Request, in event.Event) error {
	r.id = r.idOf("extension", in.Source(), in.ID())
	extension := &events.ReservationExtend{ID: in.Subject()}
	r.Data = extension
	return readAboutReservation(in, extension, &extension.ID)
}

func readRelease(r *Request, in event.Event) error {
	release := &events.ReservationRelease{ID: in.Subject()}
	r.Data = release
	return readAboutReservation(in, release, &release.ID)
}

func readAboutReservation(in event.Event, data any, id *string) error {
	err := document.DecodeData(in.Data(), data)
	if err == nil && *id == "" {
		return errors.New("no reservation is named; give its ID as id in the data, or as the event's subject")
	}
	return err
}

// readSecret never quotes what it was given, since any part of that may be the value.
func readSecret(r *Request, in event.Event) error {
	if readData(r, in) != nil {
		return errors.New(`the data must be like {"name": "HF_TOKEN", "value": "...", "shared": false}`)
	}
	set := r.Data.(*events.SecretSet)
	var problems document.Problems
	jobspec.CheckVariable(&problems, "name", set.Name)
	if len(problems) > 0 {
		return errors.New("name: a secret is named like an environment variable (letters, digits and _), " +
			"and not like one that berth sets")
	}
	jobspec.CheckArgument(&problems, "value", set.Name+"="+set.Value)
	if len(problems) > 0 {
		return problems
	}
	return nil
}
