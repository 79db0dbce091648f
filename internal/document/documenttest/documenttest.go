// Package documenttest checks the problems that a reader of documents reports. Start with WantProblems.
package documenttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/document"
)

// BadInput is a text with one fault, on the line that Fault marks, and part of the message for that.
type BadInput [2]string

// Fault marks the line at fault. It is removed before the text is read.
const Fault = "«"

// AfterACommand puts each case between lines of a spec that are fine, so that its line is neither first nor last.
func AfterACommand(cases []BadInput) []BadInput {
	for i := range cases {
		cases[i][0] = "# a job\ncommand: x\n" + cases[i][0]
		if !strings.Contains(cases[i][0], Fault) {
			cases[i][0] += Fault
		}
		cases[i][0] += "\n\nlogin: false\n"
	}
	return cases
}

// WantProblems checks for FILE:LINE, a cause and a suggestion. With -v it prints them to be read.
func WantProblems(t *testing.T, file string, read func(name string, data []byte) error, cases []BadInput) {
	t.Helper()
	for _, c := range cases {
		before, after, _ := strings.Cut(c[0], Fault)
		err := read(file, []byte(before+after))
		t.Log(err)
		problems, _ := errors.AsType[document.Problems](err)
		place := fmt.Sprintf("%s:%d: ", file, 1+strings.Count(before, "\n"))
		got := fmt.Sprint(err)
		if len(problems) != 1 || !strings.HasPrefix(got, place) || !strings.Contains(got, c[1]) ||
			!strings.Contains(got, "; ") {
			t.Errorf("%.200q\ngot  %v\nwant %s... %s", c[0], err, place, c[1])
		}
	}
}

// WantPlacedProblems checks what holds for the error of any file at all.
func WantPlacedProblems(t *testing.T, err error) {
	t.Helper()
	problems, _ := errors.AsType[document.Problems](err)
	for _, problem := range problems {
		if problem.Origin == "" || problem.Line < 1 || strings.Contains(problem.String(), "\n") {
			t.Errorf("%#v is not one line that starts with FILE:LINE", problem)
		}
	}
	if len(problems) == 0 {
		t.Errorf("%#v is not a list of problems", err)
	}
}

// ToJSON encodes a value, for comparing it as text.
func ToJSON(t *testing.T, value any) string {
	t.Helper()
	encoded, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}
