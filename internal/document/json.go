package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/berth/berth/internal/support/json"
)

type jsonParser struct {
	decoder *json.Decoder
	data    []byte
	at      Position
	counted int64 // lines have been counted up to this offset
}

func parseJSON(name string, data []byte) (*Value, error) {
	parser := jsonParser{
		decoder: json.NewDecoder(bytes.NewBuffer(data)),
		data:    data,
		at:      Position{name, 1},
	}
	root, err := parser.parse(0)
	if err != nil {
		return nil, err
	}
	if _, err := parser.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, parser.syntaxProblem(nil)
	}
	return root, nil
}

// syntaxProblem words the error that the tokenizer has met, and adds a hint for the common mistakes.
func (p *jsonParser) syntaxProblem(cause error) error {
	read, err := json.FirstFault(p.data)
	offset := max(0, min(read, len(p.data))-1)
	before := bytes.TrimRight(p.data[:offset], " \t\n")
	rest := p.data[offset:]
	hint := "check the commas, quotes and brackets here"
	switch {
	case errors.Is(cause, io.ErrUnexpectedEOF):
		hint = "close every quote and bracket"
		offset = len(bytes.TrimRight(p.data, " \t\n"))
	case bytes.HasSuffix(before, []byte(",")) && bytes.IndexAny(rest, "}]") == 0:
		hint = "remove the comma before the closing bracket"
		offset = len(before)
	case bytes.IndexAny(rest, "/#") == 0:
		hint = "JSON has no comments, so remove this one or use YAML"
	case bytes.IndexAny(rest, "'“”") == 0:
		hint = `JSON needs plain double quotes (")`
	}
	at := Position{p.at.Origin, 1 + bytes.Count(p.data[:offset], []byte("\n"))}
	return problemAt(at, "this is not valid JSON: %v; %s", err, hint)
}

// advance returns the position of an offset that is not before the last one.
func (p *jsonParser) advance(offset int64) Position {
	p.at.Line += bytes.Count(p.data[p.counted:offset], []byte("\n"))
	p.counted = offset
	return p.at
}

func (p *jsonParser) token() (json.Token, Position, error) {
	token, err := p.decoder.ReadToken()
	if err != nil {
		return token, p.at, p.syntaxProblem(err)
	}
	return token, p.advance(p.decoder.InputOffset()), nil
}

func (p *jsonParser) parse(depth int) (*Value, error) {
	token, at, err := p.token()
	parent := &Value{Position: at, kind: list}
	switch {
	case err != nil:
		return nil, err
	case depth > MaxDepth:
		return nil, tooDeep(at)
	case token.Kind() == 'n':
		parent.kind = null
		return parent, nil
	case token.Kind() == '{':
		parent.kind = mapping
	case token.Kind() != '[':
		parent.kind = scalar
		parent.text = token.String()
		return parent, nil
	}
	for p.decoder.PeekKind() != ']' && p.decoder.PeekKind() != '}' {
		var key string
		if parent.kind == mapping {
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
		if parent.kind == mapping {
			parent.entries = append(parent.entries, entry{at, key, item})
		} else {
			parent.items = append(parent.items, item)
		}
	}
	_, _, err = p.token()
	return parent, err
}

// JSON writes every scalar as a string, which reads back as the same text.
func (v *Value) JSON() []byte {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // a string always encodes
		return quoted
	}
	var parts [][]byte
	switch v.kind {
	case scalar:
		return quote(v.text)
	case list:
		for _, item := range v.items {
			parts = append(parts, item.JSON())
		}
		return fmt.Appendf(nil, "[%s]", bytes.Join(parts, []byte(",")))
	case mapping:
		for _, e := range v.entries {
			parts = append(parts, fmt.Appendf(nil, "%s:%s", quote(e.key), e.value.JSON()))
		}
		return fmt.Appendf(nil, "{%s}", bytes.Join(parts, []byte(",")))
	}
	return []byte("null")
}
