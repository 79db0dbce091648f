package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/cloudevents/sdk-go/v2/types"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

const maxKeyBytes = 1024

// readEnvelope reads a request with the SDK. The SDK's errors quote their input, which may hold a
// secret, and rejections are stored. So explainEnvelope words the cause instead.
func (r *Request) readEnvelope(header http.Header, body []byte) (event.Event, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	binary := binaryAttributes(header)
	in, ok := parseEvent(binary, body)
	if !ok {
		return in, r.explainEnvelope(binary, body)
	}
	r.ID = in.ID()
	return in, nil
}

// binaryAttributes returns the ce- headers of an event in the binary mode, or nil in the structured mode.
func binaryAttributes(header http.Header) http.Header {
	if header.Get("Ce-Specversion") == "" || strings.HasPrefix(header.Get("Content-Type"), "application/cloudevents") {
		return nil
	}
	attributes := http.Header{}
	for key := range header {
		// The NATS binding has the content type among the attributes, where the SDK's HTTP binding refuses it.
		if strings.HasPrefix(key, "Ce-") && key != "Ce-Datacontenttype" && header.Get(key) != "" {
			attributes.Set(key, percentDecoded(header.Get(key)))
		}
	}
	return attributes
}

// percentDecoded follows the bindings, which the SDK does not, but keeps a value whose sender did not encode it.
func percentDecoded(value string) string {
	decoded, err := url.PathUnescape(value)
	if err != nil {
		return value
	}
	return decoded
}

func parseEvent(binary http.Header, body []byte) (in event.Event, ok bool) {
	// The SDK panics on some inputs, and no request may stop intake.
	defer func() { _ = recover() }()
	if binary != nil {
		message := cehttp.NewMessage(binary, io.NopCloser(bytes.NewReader(body)))
		read, err := binding.ToEvent(context.Background(), message)
		if err != nil {
			return in, false
		}
		in = *read
	} else {
		// The SDK would ignore text after the event, and misreads data_base64 after a space.
		compact, err := json.Compact(body)
		if err != nil || in.UnmarshalJSON(compact) != nil {
			return in, false
		}
	}
	_, isText := in.Extensions()[events.ExtensionEnvironment].(string)
	hasBadEnvironment := !isText && in.Extensions()[events.ExtensionEnvironment] != nil
	return in, in.Validate() == nil && in.SpecVersion() == event.CloudEventsVersionV1 && !hasBadEnvironment &&
		isKey(in.ID()) && isKey(in.Source()) && isKey(in.Type())
}

func isKey(text string) bool { return len(text) <= maxKeyBytes && utf8.ValidString(text) }

// explainEnvelope says what is wrong with an event that has been refused. It keeps the event's ID if there is one.
func (r *Request) explainEnvelope(binary http.Header, body []byte) error {
	attributes := map[string]any{}
	for key := range binary {
		attributes[strings.ToLower(strings.TrimPrefix(key, "Ce-"))] = binary.Get(key)
	}
	if binary == nil {
		if err := readObject(body, &attributes); err != nil {
			return err
		}
	}
	if id, _ := attributes["id"].(string); isKey(id) {
		r.ID = id
	}
	for _, name := range []string{"specversion", "id", "source", "type"} {
		text, _ := attributes[name].(string)
		if strings.TrimSpace(text) == "" {
			return fmt.Errorf(
				`%s is missing or is not a string; an event needs specversion ("1.0"), id, source and type`, name)
		}
		if !isKey(text) {
			return fmt.Errorf("%s must be UTF-8 text of at most %d bytes", name, maxKeyBytes)
		}
	}
	version := attributes["specversion"]
	if version != event.CloudEventsVersionV1 {
		return fmt.Errorf(`specversion is %.20q, and berth reads "1.0"`, version)
	}
	delete(attributes, "data")
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		if err := explainAttribute(name, attributes[name]); err != nil {
			return err
		}
	}
	return errors.New("check its attributes: source and dataschema are URIs, datacontenttype is a media type, " +
		"data that is not JSON is a string, and data_base64 is base64")
}

func readObject(body []byte, into *map[string]any) error {
	_, err := json.Compact(body)
	if json.DepthOf(err) > document.MaxDepth {
		return document.ErrTooDeep
	}
	if err != nil {
		_, fault := json.FirstFault(body)
		return fmt.Errorf("it is not JSON (%w), and it has no ce-specversion header", fault)
	}
	if json.Unmarshal(body, into) != nil {
		return errors.New("it is not a JSON object; send one event in each request")
	}
	return nil
}

// explainAttribute quotes no value but a time, since any other may be misplaced data with a secret in it.
func explainAttribute(name string, value any) error {
	switch value := value.(type) {
	case map[string]any, []any:
		return fmt.Errorf("%.40q is an object or a list, which only data may be", name)
	case float64, bool:
		if strings.EqualFold(name, events.ExtensionEnvironment) {
			return errors.New("environment must be a string, in base64")
		}
		if slices.Contains([]string{"subject", "time", "datacontenttype", "dataschema", "data_base64"}, name) {
			return fmt.Errorf("%s must be a string", name)
		}
	case string:
		if (name == "source" || name == "dataschema") && types.ParseURIRef(value) == nil {
			return fmt.Errorf("%s is not a URI", name)
		}
		_, err := types.ParseTime(value)
		if name == "time" && err != nil {
			return fmt.Errorf("time is %.40q, which is not in the form of RFC 3339", value)
		}
	}
	if name != "data_base64" && !event.IsExtensionNameValid(name) {
		return fmt.Errorf("%.40q cannot name an attribute; use letters and digits", name)
	}
	return nil
}
