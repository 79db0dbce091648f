package json_test

import (
	standard "encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/support/json"
)

type sample struct {
	Untagged string
	Zero     int               `json:"zero,omitempty"`
	Nil      []string          `json:"nil"`
	Map      map[string]string `json:"map"`
	Bytes    []byte            `json:"bytes"`
	Wait     time.Duration     `json:"wait"`
	At       time.Time         `json:"at,omitzero"`
	Raw      json.RawMessage   `json:"raw"`
	Ratio    float64           `json:"ratio"`
}

// A job's key is checked against a digest of its spec's JSON, which an earlier release may have made.
func FuzzItWritesAndReadsAsTheStandardLibraryDoes(f *testing.F) {
	f.Add("a<b>&\u2028\xff\x00é", 1e21)
	f.Add("", 0.000001)
	f.Fuzz(func(t *testing.T, text string, ratio float64) {
		text = strings.ToValidUTF8(text, "?")
		value := sample{
			Untagged: text, Map: map[string]string{"z": text, "a": "", "m": "1"}, Bytes: []byte(text),
			Wait: time.Minute, Raw: []byte(`{ "a" : "<" }`), Ratio: ratio,
		}
		want, wantErr := standard.Marshal(value)
		got, err := json.Marshal(value)
		if (err != nil) != (wantErr != nil) || (err == nil && string(got) != string(want)) {
			t.Fatalf("got %s, %v; want %s, %v", got, err, want, wantErr)
		}
		var read, wantRead sample
		if err == nil && (json.Unmarshal(want, &read) != nil || standard.Unmarshal(want, &wantRead) != nil || !cmp.Equal(read, wantRead)) {
			t.Errorf("%s reads as %+v, want %+v", want, read, wantRead)
		}
	})
}
