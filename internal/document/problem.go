package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/pkg/events"
)

// Position is where a value was typed: a line of a file, a flag, or nowhere known.
type Position struct {
	Origin string // a file's name or a flag
	Line   int
}

// Problem is one fault in a document.
type Problem struct {
	Position
	Field   string // like pools[0].resources.gpu
	Message string
}

// String gives FILE:LINE: FIELD: cause, less the parts that are not known.
func (p Problem) String() string {
	parts := []string{p.Origin, p.Field, p.Message}
	if p.Origin != "" && p.Line > 0 {
		parts[0] = fmt.Sprintf("%s:%d", p.Origin, p.Line)
	} else if strings.HasPrefix(p.Origin, "--") {
		parts[1] = ""
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Problems is every fault found in a document, as one error.
type Problems []Problem

// maxProblems keeps the answer to a wholly wrong document short.
const maxProblems = 20

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Reasons turns the problems into the form that a rejection carries.
func (ps Problems) Reasons(code events.Code) []events.Reason {
	reasons := make([]events.Reason, len(ps))
	for i, p := range ps {
		reasons[i] = events.Reason{Code: code, Field: p.Field, Message: p.String()}
	}
	return reasons
}

// Add notes a fault in a field.
func (ps *Problems) Add(field, format string, args ...any) {
	if !ps.Full() {
		*ps = append(*ps, Problem{Field: field, Message: shorten(fmt.Sprintf(format, args...))})
	}
}

// Full reports whether Add would drop further problems.
func (ps Problems) Full() bool { return len(ps) >= maxProblems }

// shorten makes one short line of a message, whatever value it quotes.
func shorten(message string) string {
	const keep = 250
	if len(message) > 2*keep {
		message = strings.ToValidUTF8(message[:keep]+" ... "+message[len(message)-keep:], "")
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, message)
}

func problemAt(at Position, format string, args ...any) Problems {
	return Problems{{Position: at, Message: shorten(fmt.Sprintf(format, args...))}}
}

// Positions says where each field of a document was typed.
type Positions map[string]Position

// Has reports whether a field was typed at all.
func (positions Positions) Has(field string) bool {
	_, typed := positions[field]
	return typed
}

// Locate gives each problem the position of its field, or of the nearest field around it.
// It returns nil for no problems.
func (positions Positions) Locate(problems Problems) error {
	if len(problems) == 0 {
		return nil
	}
	for i := range problems {
		for field := problems[i].Field; problems[i].Position == (Position{}); {
			problems[i].Position = positions[field]
			if field == "" {
				break
			}
			field = field[:max(0, strings.LastIndexAny(field, ".["))]
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return problems
}

// Child names a key within a field. A key that would garble a message is cut and quoted.
func Child(field, key string) string {
	const longest = 400
	if key == "" || len(key) > longest || strings.ContainsFunc(key, unicode.IsControl) {
		key = fmt.Sprintf("%.40q", key)
	}
	if field == "" {
		return key
	}
	return field + "." + key
}

// Element names an item of the list at a field.
func Element(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }
