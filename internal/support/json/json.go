// Package json is the one JSON library of berth, with its one set of options. For valid UTF-8 it writes
// the same bytes as encoding/json, which stored digests rely on, and it reads faster.
package json

import (
	standard "encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	v1 "github.com/go-json-experiment/json/v1"
)

// options are those of encoding/json, but for its errors, which would cost a second pass over all input.
var options = json.JoinOptions(v1.DefaultOptionsV1(), v1.ReportErrorsWithLegacySemantics(false))

// RawMessage is encoded JSON. It is the standard library's type, since public structs have it.
type RawMessage = standard.RawMessage

// The types that read JSON token by token.
type (
	Decoder = jsontext.Decoder
	Token   = jsontext.Token
)

// Marshal encodes a value.
func Marshal(value any) ([]byte, error) { return json.Marshal(value, options) }

// MarshalIndent encodes a value with two spaces for each level.
func MarshalIndent(value any) ([]byte, error) {
	return json.Marshal(value, options, jsontext.WithIndent("  "))
}

// Display encodes a value for a terminal, so <, > and & stay as they are. With a prefix or an
// indent it has several lines, and each but the first begins with the prefix.
func Display(value any, prefix, indent string) ([]byte, error) {
	layout := jsontext.EscapeForHTML(false)
	if prefix+indent != "" {
		layout = json.JoinOptions(layout, jsontext.WithIndentPrefix(prefix), jsontext.WithIndent(indent))
	}
	return json.Marshal(value, options, layout)
}

// Write encodes a value as one line, in one write.
func Write(to io.Writer, value any) error {
	data, err := Marshal(value)
	if err != nil {
		return err
	}
	_, err = to.Write(append(data, '\n'))
	return err
}

// Unmarshal decodes data that holds exactly one value.
func Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into, options) }

// NewDecoder reads a stream of values.
func NewDecoder(from io.Reader) *Decoder { return jsontext.NewDecoder(from, options) }

// Decode reads the next value of a stream.
func Decode(from *Decoder, into any) error { return json.UnmarshalDecode(from, into, options) }

// Valid reports whether data holds exactly one value.
func Valid(data []byte) bool { return jsontext.Value(data).IsValid(options) }

// Compact returns a copy of one value without its white space. Its strings keep their bytes.
func Compact(data []byte) ([]byte, error) {
	value := jsontext.Value(data).Clone()
	err := value.Compact()
	return value, err
}

// FirstFault finds what keeps data from being JSON, and how many bytes it took to tell. Unlike the
// other errors here, its words suit a user, and quote no key, which may be a misplaced secret.
func FirstFault(data []byte) (offset int, _ error) {
	err := v1.Unmarshal(data, new(RawMessage))
	if syntax, ok := errors.AsType[*v1.SyntaxError](err); ok {
		offset = int(syntax.Offset)
	}
	return offset, err
}

// DepthOf is how many objects and lists are open where a syntax error lies.
func DepthOf(err error) int {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return strings.Count(string(syntax.JSONPointer), "/")
	}
	return 0
}
