package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

type jsonParser struct {
	decoder *jsontext.Decoder
	data    []byte
	at      Position
	counted int64 // lines have been counted up to this offset
}

// A repeated key gets a better complaint later on.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func parseJSON(name string, data []byte) (*Value, error) {
	parser := jsonParser{decoder: jsontext.NewDecoder(bytes.NewBuffer(data), lenient...), data: data, at: Position{name, 1}}
	if !jsontext.Value(data).IsValid(lenient...) {
		return nil, parser.syntaxProblem()
	}
	return parser.parse(0)
}

func (p *jsonParser) syntaxProblem() error {
	err := json.Unmarshal(p.data, new(json.RawMessage))
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return problemAt(p.at, "this is not valid JSON: %v", err)
	}
	offset := max(0, min(syntax.Offset, int64(len(p.data)))-1)
	if IsTooDeep(err) {
		return tooDeep(p.advance(offset))
	}
	hint := "check the commas, quotes and brackets here"
	before, from := bytes.TrimSpace(p.data[:offset]), p.data[offset:]
	switch {
	case strings.Contains(err.Error(), "end of JSON input"):
		hint, offset = "close every quote and bracket", int64(len(bytes.TrimRight(p.data, " \t\n")))
	case bytes.HasSuffix(before, []byte(",")) && bytes.IndexAny(from, "}]") == 0:
		hint, offset = "remove the comma before the closing bracket", int64(len(bytes.TrimRight(p.data[:offset], " \t\n")))
	case bytes.IndexAny(from, "/#") == 0:
		hint = "JSON has no comments, so remove this one or use YAML"
	case bytes.IndexAny(from, "'“”") == 0:
		hint = `JSON needs plain double quotes (")`
	}
	return problemAt(p.advance(offset), "this is not valid JSON: %v; %s", err, hint)
}

func (p *jsonParser) advance(offset int64) Position {
	p.at.Line += bytes.Count(p.data[p.counted:offset], []byte("\n"))
	p.counted = offset
	return p.at
}

func (p *jsonParser) token() (jsontext.Token, Position, error) {
	token, err := p.decoder.ReadToken()
	at := p.advance(p.decoder.InputOffset())
	if err != nil {
		return token, at, problemAt(at, "this is not valid JSON: %v", err)
	}
	return token, at, nil
}

func (p *jsonParser) parse(depth int) (*Value, error) {
	token, at, err := p.token()
	parent := &Value{Position: at, Kind: list}
	switch {
	case err != nil:
		return nil, err
	case depth > MaxDepth:
		return nil, tooDeep(at)
	case token.Kind() == 'n':
		parent.Kind = Null
		return parent, nil
	case token.Kind() == '{':
		parent.Kind = Mapping
	case token.Kind() != '[':
		parent.Kind, parent.text = scalar, token.String()
		return parent, nil
	}
	for p.decoder.PeekKind() != ']' && p.decoder.PeekKind() != '}' {
		var key string
		if parent.Kind == Mapping {
			token, at, err = p.token()
			if err != nil {
				return nil, err
			}
			key = token.String()
		}
		item, err := p.parse(depth + 1)
		if err != nil {
			return nil, err
		}
		if parent.Kind == Mapping {
			parent.Entries = append(parent.Entries, entry{at, key, item})
		} else {
			parent.items = append(parent.items, item)
		}
	}
	_, _, err = p.token()
	return parent, err
}

// AsJSON writes every scalar as a string, which reads back as the same text.
func (v *Value) AsJSON() []byte {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // a string always encodes
		return quoted
	}
	var parts [][]byte
	switch v.Kind {
	case scalar:
		return quote(v.text)
	case list:
		for _, item := range v.items {
			parts = append(parts, item.AsJSON())
		}
		return fmt.Appendf(nil, "[%s]", bytes.Join(parts, []byte(",")))
	case Mapping:
		for _, e := range v.Entries {
			parts = append(parts, fmt.Appendf(nil, "%s:%s", quote(e.Key), e.Value.AsJSON()))
		}
		return fmt.Appendf(nil, "{%s}", bytes.Join(parts, []byte(",")))
	}
	return []byte("null")
}
