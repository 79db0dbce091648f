package sim

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
)

// table reads CSV by the names in its header. It keeps the first fault, with its line.
type table struct {
	name    string
	reader  *csv.Reader
	columns []string
	row     []string
	line    int
	err     error
}

func openTable(name string, data []byte) *table {
	t := &table{name: name, reader: csv.NewReader(bytes.NewReader(data))}
	header, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	// Spreadsheets save with whichever their locale likes.
	for _, separator := range ";\t" {
		if bytes.Count(header, []byte{byte(separator)}) > bytes.Count(header, []byte{byte(t.reader.Comma)}) {
			t.reader.Comma = separator
		}
	}
	t.reader.FieldsPerRecord = -1
	t.reader.TrimLeadingSpace = t.reader.Comma != '\t'
	if t.next() {
		for _, column := range t.row {
			column = strings.ToLower(strings.TrimSpace(column))
			if column != "" && t.has(column) {
				t.fail("the header has the column %.40q twice; keep one", column)
			}
			t.columns = append(t.columns, column)
		}
	}
	return t
}

func (t *table) fail(format string, args ...any) {
	if t.err == nil {
		t.err = problem(t.name, t.line, format, args...)
	}
}

func (t *table) has(column string) bool { return slices.Contains(t.columns, column) }

func (t *table) require(columns ...string) {
	for _, column := range columns {
		if !t.has(column) {
			t.fail("the header has no column %s; this trace needs %s", column, strings.Join(columns, ", "))
		}
	}
}

// next moves to the next row that is not blank.
func (t *table) next() bool {
	for t.err == nil {
		row, err := t.reader.Read()
		if errors.Is(err, io.EOF) {
			return false
		}
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			t.line = syntax.StartLine
			t.fail("this is not valid CSV: %v", syntax.Err)
			return false
		}
		t.row = row
		t.line, _ = t.reader.FieldPos(0)
		if strings.TrimSpace(strings.Join(row, "")) == "" {
			continue
		}
		if len(row) < len(t.columns) || (t.columns != nil && strings.Join(row[len(t.columns):], "") != "") {
			t.fail("this row has %d fields, and the header has %d", len(row), len(t.columns))
		}
		return t.err == nil
	}
	return false
}

// text is empty for a column that the table lacks.
func (t *table) text(column string) string {
	if i := slices.Index(t.columns, column); i >= 0 {
		return strings.TrimSpace(t.row[i])
	}
	return ""
}

func (t *table) number(column string, most float64) float64 {
	value, err := strconv.ParseFloat(t.text(column), 64)
	if err != nil || !(value >= 0 && value <= most) {
		t.fail("%s: %.40q is not a number from 0 to %.0f; write it in plain digits", column, t.text(column), most)
		return 0
	}
	// Where semicolons part the fields, a comma is the decimal mark.
	if t.reader.Comma == ';' {
		t.refuseThousands(column)
	}
	return value
}

// refuseThousands catches 12.000, which may be twelve or twelve thousand.
func (t *table) refuseThousands(column string) {
	if before, after, _ := strings.Cut(t.text(column), "."); len(after) == 3 && len(before) <= 3 && before != "0" {
		t.fail("%s: the point in %s may mark thousands; write it in plain digits", column, t.text(column))
	}
}

func (t *table) whole(column string, most float64) int64 {
	value := t.number(column, most)
	t.refuseThousands(column)
	if value != float64(int64(value)) {
		t.fail("%s: %s is not a whole number", column, t.text(column))
	}
	return int64(value)
}
