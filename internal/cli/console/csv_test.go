package console

import (
	"strings"
	"testing"
)

func TestNoCellOfACSVCanRunInASpreadsheet(t *testing.T) {
	for cell, want := range map[string]string{
		"train-1": "train-1", "1.5": "1.5", "=1+1": "'=1+1", " +x": "' +x", "-x": "'-x", "@x": "'@x", "＝x": "'＝x",
		"\t=x": "\uFFFD=x", "a\n=x": "a\uFFFD=x", "a;=x": "a;'=x", `a,"b"`: `"a,""b"""`,
	} {
		var out strings.Builder
		if err := (&App{System: System{Out: &out}}).PrintCSV([][]string{{cell}}); err != nil || out.String() != want+"\n" {
			t.Errorf("%q is written as %q, want %q (%v)", cell, out.String(), want, err)
		}
	}
}
