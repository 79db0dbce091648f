package document

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

type valueKind int

const (
	Null valueKind = iota
	scalar
	list
	Mapping
)

// Value is a YAML or JSON value whose scalars are still text.
type Value struct {
	Position
	Kind    valueKind
	text    string // of a scalar; of a null, the way that it was spelled
	items   []*Value
	Entries []entry
}

type entry struct {
	Position
	Key   string
	Value *Value
}

// Bounds on a document, far above real use, that keep a hostile one cheap.
const (
	MaxDepth = 32
	// What aliases may add to a document, where each key and value costs its text and an overhead.
	maxAliasBytes      = 16 << 20
	aliasOverheadBytes = 32
	// A parsed value takes some hundred bytes, however few it has in the file. Each comes with one of these marks.
	valueMarks     = ",:[{?-\n"
	mostValueMarks = 1_000_000
)

func tooDeep(at Position) error {
	return problemAt(at, "%v; check the brackets and the indentation", ErrTooDeep)
}

// ErrTooDeep names the limit on nesting.
var ErrTooDeep = fmt.Errorf("values are nested more than %d deep", MaxDepth)

// IsTooDeep reports whether a JSON or YAML library has given up at its own, much higher, limit.
func IsTooDeep(err error) bool {
	return err != nil && strings.Contains(err.Error(), "exceeded max depth")
}

func (v *Value) describe() string {
	return [...]string{Null: "nothing", scalar: "a single value", list: "a list", Mapping: "a mapping"}[v.Kind]
}

func (v *Value) Lookup(key string) *entry {
	for i := range v.Entries {
		if v.Entries[i].Key == key {
			return &v.Entries[i]
		}
	}
	return nil
}

// ParseFile reads YAML or JSON, however an editor has saved it. An empty file is a null.
func ParseFile(name string, data []byte) (*Value, error) {
	data, err := ToUTF8(name, data)
	if err != nil {
		return nil, err
	}
	marks := 0
	for _, mark := range valueMarks {
		marks += bytes.Count(data, []byte{byte(mark)})
	}
	if marks > mostValueMarks {
		return nil, problemAt(Position{name, 1}, "the file has more than about %d keys, values and lines, which is the limit; in a fleet, give like nodes once with a count", mostValueMarks)
	}
	trimmed := bytes.TrimSpace(data)
	if bytes.HasPrefix(trimmed, []byte("```")) {
		line := 1 + bytes.Count(data[:bytes.IndexByte(data, '`')], []byte("\n"))
		return nil, problemAt(Position{name, line}, "this is a Markdown code fence; remove the lines that start with ```")
	}
	namedJSON := strings.EqualFold(filepath.Ext(name), ".json")
	if json.Valid(trimmed) || (namedJSON && len(trimmed) > 0) {
		return parseJSON(name, data)
	}
	root, err := parseYAML(name, data)
	if afterBrace, ok := bytes.CutPrefix(trimmed, []byte("{")); err != nil && ok && bytes.HasPrefix(bytes.TrimSpace(afterBrace), []byte(`"`)) {
		// It was meant as JSON, so JSON's complaint is the one that helps.
		return parseJSON(name, data)
	}
	return root, err
}

// ToUTF8 also drops a byte-order mark and makes every line end with LF.
func ToUTF8(name string, data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte{0xFF, 0xFE}) || bytes.HasPrefix(data, []byte{0xFE, 0xFF}) {
		decoded, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data)
		if err != nil {
			return nil, problemAt(Position{name, 1}, "this is not valid UTF-16; save the file as UTF-8")
		}
		data = decoded
	}
	data = bytes.TrimPrefix(data, []byte("\xEF\xBB\xBF"))
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	line := 0
	for text := range bytes.Lines(data) {
		line++
		if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, problemAt(Position{name, line}, "this line is not UTF-8 text; save the file as UTF-8")
		}
	}
	return data, nil
}
