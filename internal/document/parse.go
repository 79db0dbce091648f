package document

import (
	"bytes"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/support/json"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Parse reads a YAML or JSON file, and puts overrides from the command line on top. With an empty name
// there is no file, and the overrides are the whole document. An error is Problems.
func Parse(name string, data []byte, overrides ...Override) (root *Value, err error) {
	root = &Value{}
	if name != "" {
		root, err = parseFile(name, data)
		if err != nil {
			return nil, err
		}
	}
	for _, override := range overrides {
		override.apply(root)
	}
	return root, nil
}

// ParseData reads the data of a request, which must be a JSON object or empty. An error is Problems.
func ParseData(data []byte) (*Value, error) {
	data, err := Text("", data)
	if err != nil {
		return nil, problemAt(Position{}, "the data is not UTF-8 text")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return &Value{}, nil
	}
	root, err := parseJSON("", data)
	if err == nil && root.kind != mapping && root.kind != null {
		err = problemAt(Position{}, "the data is %s, not a JSON object; if it was encoded twice, encode it once",
			root.describe())
	}
	return root, err
}

// DecodeData is ParseData followed by Decode.
func DecodeData(data []byte, into any) error {
	root, err := ParseData(data)
	if err == nil {
		_, err = root.Decode(into)
	}
	return err
}

// Text returns a file as UTF-8 with LF line ends, whichever editor has saved it. An error is Problems.
func Text(name string, data []byte) ([]byte, error) {
	// A UTF-8 decoder in place of Nop would hide bad bytes by replacing them.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, problemAt(Position{name, 1}, "this is not valid UTF-16; save the file as UTF-8")
	}
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, problemAt(Position{name, number}, "this line is not UTF-8 text; save the file as UTF-8")
		}
	}
	return text, nil
}

// parseFile chooses between YAML and JSON. An empty file is a null.
func parseFile(name string, data []byte) (*Value, error) {
	data, err := Text(name, data)
	if err != nil {
		return nil, err
	}
	marks := 0
	for _, mark := range valueMarks {
		marks += bytes.Count(data, []byte{byte(mark)})
	}
	if marks > maxValueMarks {
		return nil, problemAt(Position{name, 1}, "the file has more than about %d keys, values and lines, "+
			"which is the limit; in a fleet, give like nodes once with a count", maxValueMarks)
	}
	trimmed := bytes.TrimSpace(data)
	if bytes.HasPrefix(trimmed, []byte("```")) {
		line := 1 + bytes.Count(data[:bytes.IndexByte(data, '`')], []byte("\n"))
		return nil,
			problemAt(Position{name, line}, "this is a Markdown code fence; remove the lines that start with ```")
	}
	namedJSON := strings.EqualFold(filepath.Ext(name), ".json")
	if json.Valid(trimmed) || (namedJSON && len(trimmed) > 0) {
		return parseJSON(name, data)
	}
	root, err := parseYAML(name, data)
	afterBrace, isObject := bytes.CutPrefix(trimmed, []byte("{"))
	if err != nil && isObject && bytes.HasPrefix(bytes.TrimSpace(afterBrace), []byte(`"`)) {
		// It was meant as JSON, so JSON's error is the one that helps.
		return parseJSON(name, data)
	}
	return root, err
}
