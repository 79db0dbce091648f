package events

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/support/json"

	"github.com/cloudevents/sdk-go/v2/event"
)

// envelope is the structured mode as berth writes it. Going through the SDK would cost several times as much.
type envelope[Data any] struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject,omitempty"`
	ContentType string    `json:"datacontenttype"`
	Time        time.Time `json:"time,omitzero"`
	Data        Data      `json:"data"`
	CausationID string    `json:"causationid,omitempty"`
	Sequence    string    `json:"logsequence,omitempty"`
	Team        string    `json:"team,omitempty"`
	TraceParent string    `json:"traceparent,omitempty"`
}

func (e *envelope[Data]) check() error {
	if strings.TrimSpace(e.ID) == "" || strings.TrimSpace(e.Source) == "" {
		return errors.New("the event lacks its id or its source")
	}
	_, err := url.Parse(e.Source)
	return err
}

// MarshalJSON implements json.Marshaler.
func (e Event) MarshalJSON() ([]byte, error) {
	out := envelope[any]{
		SpecVersion: event.CloudEventsVersionV1,
		ID:          strings.TrimSpace(e.ID),
		Source:      e.Source,
		Type:        e.Type(),
		Subject:     strings.TrimSpace(e.Subject),
		ContentType: event.ApplicationJSON,
		Time:        e.Time.UTC(),
		Data:        e.Data,
		CausationID: e.CausationID,
		Team:        e.Team,
		TraceParent: e.TraceParent,
	}
	if out.Type == "" {
		return nil, fmt.Errorf("%T is not the data of a berth event", e.Data)
	} else if err := out.check(); err != nil {
		return nil, err
	}
	if unknown, ok := e.Data.(*Unknown); ok {
		out.Data = unknown.JSON
	}
	if e.Sequence > 0 {
		out.Sequence = strconv.FormatUint(e.Sequence, 10)
	}
	return json.Marshal(&out)
}

// UnmarshalJSON implements json.Unmarshaler.
func (e *Event) UnmarshalJSON(data []byte) error {
	var in envelope[typedData]
	in.Data.eventType = &in.Type
	err := json.Unmarshal(data, &in)
	if err != nil || in.SpecVersion != event.CloudEventsVersionV1 || in.ContentType != event.ApplicationJSON ||
		!in.Data.isOf(in.Type) {
		return e.unmarshalAnyForm(data)
	}
	*e = Event{
		ID:          in.ID,
		Source:      in.Source,
		Subject:     in.Subject,
		Time:        in.Time,
		Team:        in.Team,
		CausationID: in.CausationID,
		TraceParent: in.TraceParent,
		Data:        in.Data.value,
	}
	if in.Sequence != "" {
		e.Sequence, _ = strconv.ParseUint(in.Sequence, 10, 64)
	}
	return in.check()
}

// typedData decodes the data as it comes, which takes a known type before it.
type typedData struct {
	eventType *string
	value     any
}

func (d *typedData) UnmarshalJSONFrom(decoder *json.Decoder) error {
	d.value = NewData(*d.eventType)
	if d.value == nil {
		return decoder.SkipValue()
	}
	return json.Decode(decoder, d.value)
}

func (d *typedData) isOf(eventType string) bool {
	return d.value != nil && reflect.TypeOf(d.value) == kindByType[eventType].data
}

func (e *Event) unmarshalAnyForm(data []byte) (err error) {
	// The SDK panics on some inputs, and a damaged file must be an error.
	defer func() {
		if recover() != nil {
			err = errors.New("an attribute of the event has the wrong type")
		}
	}()
	var in event.Event
	if err := in.UnmarshalJSON(data); err != nil {
		return err
	}
	*e, err = FromCloudEvent(in)
	return cmp.Or((&envelope[any]{ID: in.ID(), Source: in.Source()}).check(), err)
}
