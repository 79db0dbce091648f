package console

import (
	"encoding/csv"
	"regexp"

	"github.com/berth/berth/internal/support/printable"
)

var (
	// formula is text that a spreadsheet would run, also after the spaces that it trims.
	formula = regexp.MustCompile(`^[\s\p{Z}]*[=+\-@＝＋－＠]`)
	// hiddenFormula is one inside a cell, for a spreadsheet that splits at semicolons.
	hiddenFormula = regexp.MustCompile(`;([\s\p{Z}"]*[=+\-@＝＋－＠])`)
)

// PrintCSV keeps users' text from running in a spreadsheet, by the apostrophe that marks a cell as text.
func (a *App) PrintCSV(rows [][]string) error {
	for _, row := range rows {
		for i, cell := range row {
			row[i] = hiddenFormula.ReplaceAllString(printable.Line(cell), ";'$1")
			if formula.MatchString(row[i]) {
				row[i] = "'" + row[i]
			}
		}
	}
	return csv.NewWriter(a.Out).WriteAll(rows)
}
