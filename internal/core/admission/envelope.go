package admission

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

func (r *Request) readEnvelope(header http.Header, body []byte) (in event.Event, err error) {
	attributes := map[string]any{}
	body = bytes.TrimPrefix(body, []byte("\xEF\xBB\xBF"))
	binary := header.Get("Ce-Specversion") != "" && !strings.HasPrefix(header.Get("Content-Type"), "application/cloudevents")
	if binary {
		for key := range header {
			if name, isAttribute := strings.CutPrefix(strings.ToLower(key), "ce-"); isAttribute {
				attributes[name] = percentDecoded(header.Get(key))
			}
		}
	} else if !readAttributes(body, attributes) {
		return in, whyNoObject(body)
	}
	if id, _ := attributes["id"].(string); len(id) <= maxKeyBytes && utf8.ValidString(id) {
		r.ID = id
	}
	if err := checkAttributes(attributes); err != nil {
		return in, err
	}
	structured := body
	// The SDK cannot read data_base64 if a space comes before it.
	if _, encoded := attributes["data_base64"]; binary || encoded {
		structured, err = json.Marshal(attributes)
		if err != nil {
			return in, err
		}
	}
	if err := parseEvent(structured, &in); err != nil {
		// The parser goes on to quote its input, which may hold a secret, and rejections are stored.
		cause, _, _ := strings.Cut(err.Error(), ", error found in")
		return in, fmt.Errorf("%.300s", strings.Join(strings.Fields(cause), " "))
	}
	if binary {
		in.DataEncoded = body
	}
	return in, nil
}

// readAttributes leaves the data unread.
func readAttributes(body []byte, into map[string]any) bool {
	object := struct {
		Data       jsontext.Value `json:"data"`
		Attributes map[string]any `json:",embed"` //nolint:staticcheck // it does not know this option of version 2
	}{Attributes: into}
	err := jsonv2.Unmarshal(body, &object, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if object.Data != nil {
		into["data"] = json.RawMessage(object.Data)
	}
	return err == nil
}

// whyNoObject asks the slower decoder, whose complaints read better.
func whyNoObject(body []byte) error {
	err := json.Unmarshal(body, new(map[string]any))
	if document.IsTooDeep(err) {
		return document.ErrTooDeep
	}
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return fmt.Errorf("it is not JSON (%w), and it has no ce-specversion header", err)
	}
	return errors.New("it is not a JSON object; send one event in each request")
}

func checkAttributes(attributes map[string]any) error {
	for _, name := range []string{"specversion", "id", "source", "type"} {
		text, _ := attributes[name].(string)
		if strings.TrimSpace(text) == "" {
			return fmt.Errorf("%s is missing or is not a string; an event needs specversion (\"1.0\"), id, source and type", name)
		}
		if len(text) > maxKeyBytes || !utf8.ValidString(text) {
			return fmt.Errorf("%s must be UTF-8 text of at most %d bytes", name, maxKeyBytes)
		}
	}
	if version := attributes["specversion"]; version != event.CloudEventsVersionV1 {
		return fmt.Errorf("specversion is %.20q, and berth reads \"1.0\"", version)
	}
	// The SDK would quote such a value, which may be misplaced data with a secret in it.
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		switch attributes[name].(type) {
		case map[string]any, []any:
			if name != "data" {
				return fmt.Errorf("%.40q is an object or a list, which only data may be", name)
			}
		case float64, bool:
			if strings.EqualFold(name, events.ExtensionEnvironment) {
				return errors.New("environment must be a string, in base64")
			}
		}
	}
	return nil
}

func parseEvent(structured []byte, into *event.Event) (err error) {
	// The SDK panics on some inputs, and no request may stop intake.
	defer func() {
		if recover() != nil {
			err = errors.New("an attribute has the wrong type")
		}
	}()
	if err := into.UnmarshalJSON(structured); err != nil {
		return err
	}
	return into.Validate()
}

// percentDecoded follows the bindings, but keeps a value whose sender did not encode it.
func percentDecoded(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}
