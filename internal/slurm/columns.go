package slurm

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/berth/berth/internal/support/printable"
)

// field is one thing that a command can print of a row.
type field[Row any] struct {
	// names has its letter in a format, if it has one, and its words.
	names, header string
	value         func(Row) string
}

// column is a field, with the text that follows it.
type column[Row any] struct {
	field[Row]
	width   int // 0 is as wide as each value
	toRight bool
	suffix  string
}

func constant[Row any](text string) func(Row) string { return func(Row) string { return text } }

// findField takes a letter as it is, and a word in any case.
func findField[Row any](fields []field[Row], name string) (field[Row], error) {
	if len(name) > 1 {
		name = strings.ToLower(name)
	}
	i := slices.IndexFunc(fields, func(f field[Row]) bool { return slices.Contains(strings.Fields(f.names), name) })
	if i < 0 {
		return field[Row]{}, fmt.Errorf("berth has no field %.40q", name)
	}
	return fields[i], nil
}

var (
	letterPattern = regexp.MustCompile(`%(\.?)-?(\d{0,4})(.?)([^%]*)`)
	wordPattern   = regexp.MustCompile(`^([\w-]+)(?::(\.?)(\d{0,4})(.*))?$`)
)

// parseLetters reads a format like "%.18i %j".
func parseLetters[Row any](fields []field[Row], format string) ([]column[Row], error) {
	prefix, _, _ := strings.Cut(format, "%")
	columns := []column[Row]{{field: field[Row]{value: constant[Row]("")}, suffix: prefix}}
	for _, match := range letterPattern.FindAllStringSubmatch(format, -1) {
		f, err := findField(fields, match[3])
		if err != nil {
			return nil, err
		}
		columns = append(columns, column[Row]{f, atoi(match[2]), match[1] != "", match[4]})
	}
	return columns, nil
}

// parseWords reads a format like "jobid,name:.30".
func parseWords[Row any](fields []field[Row], format string) (columns []column[Row], _ error) {
	for word := range strings.SplitSeq(format, ",") {
		match := wordPattern.FindStringSubmatch(word)
		if match == nil {
			return nil, fmt.Errorf("%.40q is not a field, like name or name:30", word)
		}
		f, err := findField(fields, match[1])
		if err != nil {
			return nil, err
		}
		width := atoi(match[3])
		if !strings.Contains(word, ":") {
			width = 20
		}
		columns = append(columns, column[Row]{f, width, match[2] != "", match[4]})
	}
	return columns, nil
}

// chooseColumns goes by --Format, by --format, or by the usual one.
func chooseColumns[Row any](o *options, fields []field[Row], usual string) ([]column[Row], error) {
	if o.last("format", "Format").name == "Format" {
		return parseWords(fields, o.text("Format"))
	}
	return parseLetters(fields, cmp.Or(o.text("format"), usual))
}

func (c column[Row]) appendFitted(line []byte, text string) []byte {
	text = printable.Line(text)
	spare := c.width - utf8.RuneCountInString(text)
	switch {
	case c.width == 0:
		return append(line, text...)
	case spare < 0:
		return append(line, string([]rune(text)[:c.width])...)
	case c.toRight:
		return append(append(line, strings.Repeat(" ", spare)...), text...)
	}
	return append(append(line, text...), strings.Repeat(" ", spare)...)
}

func printRows[Row any](to io.Writer, columns []column[Row], rows []Row, withHeader bool) error {
	out := bufio.NewWriterSize(to, 64<<10) // it keeps the first error for Flush
	line := func(cell func(column[Row]) string) {
		for _, c := range columns {
			_, _ = out.Write(append(c.appendFitted(out.AvailableBuffer(), cell(c)), c.suffix...))
		}
		_ = out.WriteByte('\n')
	}
	if withHeader {
		line(func(c column[Row]) string { return c.header })
	}
	for _, row := range rows {
		line(func(c column[Row]) string { return c.value(row) })
	}
	return out.Flush()
}

// sortRows takes letters with commas between them, each of which may have a minus for the reverse order.
func sortRows[Row any](fields []field[Row], rows []Row, keys string) error {
	for _, key := range slices.Backward(strings.FieldsFunc(keys, func(r rune) bool { return r == ',' })) {
		f, err := findField(fields, strings.TrimLeft(key, "+-"))
		if err != nil {
			return err
		}
		slices.SortStableFunc(rows, func(a, b Row) int {
			if key[0] == '-' {
				a, b = b, a
			}
			return compareNaturally(f.value(a), f.value(b))
		})
	}
	return nil
}

// compareNaturally puts 9 before 10, and 59:00 before 1:00:00.
func compareNaturally(a, b string) int {
	if strings.Trim(a+b, "0123456789:-") == "" && len(a) != len(b) {
		return len(a) - len(b)
	}
	stemA, digitsA := splitHost(a)
	stemB, digitsB := splitHost(b)
	return cmp.Or(strings.Compare(stemA, stemB), atoi(digitsA)-atoi(digitsB))
}

func formatTime(at *time.Time, unknown string) string {
	if at == nil {
		return unknown
	}
	return at.Local().Format(timeLayout)
}

func orNull(text string) string { return cmp.Or(text, "(null)") }
