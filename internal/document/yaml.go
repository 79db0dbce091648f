package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

type yamlParser struct {
	name  string
	lines []string

	alias      *yaml.Node // the outermost alias that is being expanded
	aliasBytes int

	// The line last looked at. YAML counts columns in runes, and a file can be one long line.
	runesLine int
	runes     []rune
}

func parseYAML(name string, data []byte) (*Value, error) {
	parser := yamlParser{name: name, lines: strings.Split(string(data), "\n")}
	documents, err := yamlDocuments(data)
	switch {
	case err != nil:
		return nil, parser.syntaxProblem(err)
	case len(documents) == 0:
		return &Value{Position: Position{name, 1}}, nil
	case len(documents) > 1:
		return nil,
			problemAt(Position{name, documents[1].Line}, "a second document starts here; put each in a file of its own")
	}
	return parser.convert(documents[0], 0)
}

// yamlDocuments leaves out empty documents, such as one after a closing ---.
func yamlDocuments(data []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(root.Content) > 0 && root.Content[0].ShortTag() != "!!null" {
			documents = append(documents, root.Content[0])
		}
	}
}

func (p *yamlParser) convert(node *yaml.Node, depth int) (*Value, error) {
	at := Position{p.name, node.Line}
	p.countAliasBytes(node)
	switch {
	case p.alias != nil && (p.aliasBytes > maxAliasBytes || depth > MaxDepth):
		return nil, problemAt(Position{p.name, p.alias.Line}, "*%s makes the document too large or contains itself; "+
			"use fewer aliases, which may add %dMB in all", p.alias.Value, maxAliasBytes>>20)
	case depth > MaxDepth:
		return nil, tooDeep(at)
	case p.alias == nil && p.dropsText(node):
		return nil, problemAt(at, "YAML drops a leading ! or & from a value; put the value in quotes")
	}
	switch node.Kind {
	case yaml.AliasNode:
		if p.alias == nil {
			p.alias = node
			defer func() { p.alias = nil }()
		}
		return p.convert(node.Alias, depth+1)
	case yaml.SequenceNode:
		parent := &Value{Position: at, kind: list}
		for _, item := range node.Content {
			converted, err := p.convert(item, depth+1)
			if err != nil {
				return nil, err
			}
			parent.items = append(parent.items, converted)
		}
		return parent, nil
	case yaml.MappingNode:
		return p.convertMapping(node, depth)
	}
	if node.ShortTag() == "!!null" {
		return &Value{Position: at, kind: null, text: node.Value}, nil
	}
	return &Value{Position: at, kind: scalar, text: node.Value}, nil
}

func (p *yamlParser) countAliasBytes(node *yaml.Node) {
	if p.alias != nil {
		p.aliasBytes += aliasOverheadBytes + len(node.Value)
	}
}

// dropsText spots `command: ! test -f done` and `TOKEN: &abc`, where YAML takes the
// start of what was typed for a tag or an anchor.
func (p *yamlParser) dropsText(node *yaml.Node) bool {
	if node.Style&yaml.TaggedStyle != 0 {
		return !strings.HasPrefix(node.Tag, "!!") || node.Tag == "!!binary"
	}
	if node.Kind != yaml.ScalarNode || node.Line > len(p.lines) {
		return false
	}
	if node.Anchor != "" && node.Value == "" && node.Style == 0 {
		return true
	}
	if p.runesLine != node.Line {
		p.runesLine = node.Line
		p.runes = []rune(p.lines[node.Line-1])
	}
	return node.Column <= len(p.runes) && p.runes[node.Column-1] == '!'
}

func (p *yamlParser) convertMapping(node *yaml.Node, depth int) (*Value, error) {
	parent := &Value{Position: Position{p.name, node.Line}, kind: mapping}
	var merged []*Value
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := node.Content[i]
		at := Position{p.name, key.Line}
		if key.Kind != yaml.ScalarNode {
			return nil, problemAt(at, "a key must be plain text; put a value that starts with { or [ in quotes")
		}
		p.countAliasBytes(key)
		item, err := p.convert(node.Content[i+1], depth+1)
		switch {
		case err != nil:
			return nil, err
		case key.ShortTag() != "!!merge":
			parent.entries = append(parent.entries, entry{at, key.Value, item})
		case item.kind == list:
			merged = append(merged, item.items...)
		default:
			merged = append(merged, item)
		}
	}
	return parent, mergeBases(parent, merged)
}

// mergeBases implements <<. It gives a mapping the keys that it lacks from its bases, the earlier bases first.
func mergeBases(parent *Value, bases []*Value) error {
	if len(bases) == 0 {
		return nil
	}
	from := map[string]*Value{}
	for _, own := range parent.entries {
		from[own.key] = parent
	}
	for _, base := range bases {
		if base.kind != mapping {
			return problemAt(base.Position, "<< merges mappings, and this is %s; write it like <<: *NAME",
				base.describe())
		}
		for _, inherited := range base.entries {
			// A key that one base gives twice is kept twice, to be refused like any other.
			if first := from[inherited.key]; first == nil || first == base {
				from[inherited.key] = base
				parent.entries = append(parent.entries, inherited)
			}
		}
	}
	return nil
}

// syntaxProblem finds the line at fault. The library names the line where the enclosing
// block began, or none, so look for the shortest part of the file that fails in the same way.
func (p *yamlParser) syntaxProblem(err error) error {
	reported, cause := splitYAMLError(err)
	last := len(p.lines)
	for last > 1 && strings.TrimSpace(p.lines[last-1]) == "" {
		last--
	}
	if strings.HasPrefix(cause, "exceeded max depth") {
		return tooDeep(Position{p.name, min(max(1, reported), last)})
	}
	low := max(1, reported)
	high := last
	for low < high {
		middle := (low + high) / 2
		_, err := yamlDocuments([]byte(strings.Join(p.lines[:middle], "\n") + "\n"))
		line, partCause := splitYAMLError(err)
		if partCause == cause && line == reported {
			high = middle
		} else {
			low = middle + 1
		}
	}
	line := min(low, last)
	// YAML takes a key that is followed by a no-break space for plain text, and fails only on the next line.
	if line > 1 && strings.Contains(p.lines[line-2], ":\u00a0") {
		line--
	}
	return problemAt(Position{p.name, line}, "this is not valid YAML (%s); %s", cause, yamlHint(cause, p.lines[line-1]))
}

// splitYAMLError splits an error into its line and its cause. The YAML library has no typed syntax errors, so
// only their wording can choose a hint. No decision depends on it.
func splitYAMLError(err error) (line int, cause string) {
	if err == nil {
		return 0, ""
	}
	cause = strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(cause, "line %d:", &line); err == nil {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	return line, cause
}

func yamlHint(cause, line string) string {
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t\u00a0"))]
	switch {
	case strings.Contains(indent, "\t"):
		return "indent with spaces, not tabs"
	case strings.Contains(line, "\u00a0"):
		return "the line has a no-break space; retype its spaces"
	case strings.Contains(cause, "mapping values"):
		return "check the indentation, and put a value that contains \": \" in quotes"
	case strings.Contains(cause, "expected ':'"):
		return "write KEY: VALUE, with a space after the colon, and indent a value that goes on from the line above"
	case strings.Contains(cause, "control characters"):
		return "remove the invisible character from this line"
	case strings.Contains(cause, "anchor"), strings.Contains(cause, "cannot start any token"),
		strings.Contains(cause, "alphabetic"):
		return "put a value that starts with [, {, *, &, @, % or ` in quotes"
	case strings.Contains(cause, "escape"), strings.Contains(cause, "hexdecimal"):
		return "put a value that contains a backslash in single quotes"
	}
	return "check the indentation, and that every quote and bracket is closed"
}
