package api

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/output/mask"
	"github.com/berth/berth/pkg/events"
)

func TestAValueIsHiddenAcrossWritesAndAtAGap(t *testing.T) {
	var hidden mask.Mask
	hidden.AddSecret("TOKEN", "0123456789abcdef")
	output := []events.Output{
		{Data: []byte("a 012")}, {Offset: 5, Stderr: true, Data: []byte("-")}, {Offset: 6, Data: []byte("3456789abcdef 0123456789")},
		{Offset: 900}, {Offset: 900, Data: []byte("89abcdef z")},
	}
	hide(output, &hidden)
	var shown []string
	for _, run := range output {
		shown = append(shown, string(run.Data))
	}
	if got, want := strings.Join(shown, "|"), "a ***|-|************* **********||******** z"; got != want {
		t.Errorf("it shows as %q, want %q", got, want)
	}
}
