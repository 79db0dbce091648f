package events_test

import (
	"encoding"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/pkg/events"
)

type textValue[T any] interface {
	*T
	encoding.TextUnmarshaler
}

// wantValues also checks that each value comes back from its JSON unchanged.
func wantValues[T comparable, P textValue[T]](t *testing.T, want map[string]T) {
	t.Helper()
	for text, value := range want {
		var got T
		if err := P(&got).UnmarshalText([]byte(text)); err != nil || got != value {
			t.Errorf("%q reads as %#v, %v; want %#v", text, got, err, value)
		}
		roundTrip[T, P](t, text)
	}
}

func wantErrors[T any, P textValue[T]](t *testing.T, want map[string]string) {
	t.Helper()
	for text, part := range want {
		if err := P(new(T)).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%q gives the error %v, want one with %q", text, err, part)
		}
	}
}

func roundTrip[T comparable, P textValue[T]](t *testing.T, text string) {
	t.Helper()
	var first, second T
	if P(&first).UnmarshalText([]byte(text)) != nil {
		return
	}
	encoded, err := json.Marshal(first)
	if err == nil {
		err = json.Unmarshal(encoded, &second)
	}
	if err != nil || first != second {
		t.Errorf("%q reads as %#v, is written as %s, and reads back as %#v, %v", text, first, encoded, second, err)
	}
}

func TestSizesAreBinaryInEverySpelling(t *testing.T) {
	wantValues(t, map[string]events.Size{
		"80G": 80 << 30, "80GB": 80 << 30, "80Gi": 80 << 30, "80GiB": 80 << 30, "80gb": 80 << 30, " 80 gib ": 80 << 30,
		"81559MiB": 81559 << 20, "1.5TB": 1536 << 30, ".5G": 512 << 20, "010GB": 10 << 30, "2k": 2048, "7B": 7,
		"0.1KB": 103, "0": 0, "0.0": 0, "0GB": 0,
	})
	wantErrors[events.Size](t, map[string]string{
		"80": "80 has no unit; write 80GB or 80MB", "1,5GB": "has a comma", "80XB": `unknown unit "XB"`,
		"": "not a size", ".": "not a size", "0.0.0": "not a size", "1.2.3GB": "not a size", "-5GB": "not a size",
		"1e3GB": "not a size", "0x10": "not a size", "9999999PB": "too large", strings.Repeat("9", 99) + "B": "too large",
	})
}

func TestVRAMInMegabytesIsTheMeasuredSize(t *testing.T) {
	wantValues(t, map[string]events.VRAM{
		"80GB": {Size: 80 << 30}, "81920MB": {Size: 80 << 30, Measured: true}, "1TB": {Size: 1 << 40},
		"10.2GB": {Size: 10445 << 20}, "1KB": {Size: 1 << 20, Measured: true}, "0MB": {},
	})
	wantErrors[events.VRAM](t, map[string]string{"80": "no unit", "2PB": "too large for one GPU"})
	for size := events.MB; size < 3*events.GB; size += events.MB {
		roundTrip[events.VRAM](t, fmt.Sprintf("%.10fGB", float64(size)/float64(events.GB)))
	}
}

func TestCoresAndPricesAreExactDecimals(t *testing.T) {
	wantValues(t, map[string]events.Cores{"64": 64000, "0.001": 1, "2.50": 2500, "0": 0, "010": 10000})
	wantErrors[events.Cores](t, map[string]string{
		"0.0005": "round it to a multiple of 0.001", "500m": "like 8 or 0.5", "-1": "not a number of cores", "1e3": "not a number of cores",
	})
	wantValues(t, map[string]events.Price{"40": 40_000_000, "0.07": 70_000})
	wantErrors[events.Price](t, map[string]string{"$40": "like 40 or 2.50", "2,50": "like 40 or 2.50"})
}

func TestCUDAVersionsCompareByNumber(t *testing.T) {
	ascending := []events.Version{"", "9.2", "12", "12.4", "12.9", "12.10", "13.0"}
	for i, older := range ascending {
		for _, newer := range ascending[i+1:] {
			if older.Compare(newer) != -1 || newer.Compare(older) != 1 {
				t.Errorf("%q is not older than %q", older, newer)
			}
		}
	}
	var version events.Version
	if err := json.Unmarshal([]byte("12.10"), &version); err != nil || version != "12.10" {
		t.Errorf("the JSON number 12.10 reads as %q, %v", version, err)
	}
	wantErrors[events.Version](t, map[string]string{"12.4.1": "major and minor", "v12": "like 12.4", "12.": "like 12.4"})
}

func TestDurationsTakeUnitsAndSlurmClocks(t *testing.T) {
	const minute, hour = events.Duration(time.Minute), events.Duration(time.Hour)
	wantValues(t, map[string]events.Duration{
		"90m": 90 * minute, "1h30m": 90 * minute, "1h 30m": 90 * minute, "1.5H": 90 * minute, "2d": 48 * hour, "0": 0,
		"12:00:00": 12 * hour, "1-12:00:00": 36 * hour, "1-12:30": 36*hour + 30*minute, "100:00:00": 100 * hour,
		"250ms": minute / 240, "0.0001s": events.Duration(time.Millisecond), "18250d": 18250 * 24 * hour,
	})
	wantErrors[events.Duration](t, map[string]string{
		"90": "write 90s, 90m or 90h", "1.5": "has no unit", "12:30": "write 12:30:00 for hours and minutes, or 00:12:30",
		"1:90:00": "more than 59", "": "not a duration", "-1h": "not a duration", "1h30": "not a duration", "2 weeks": "not a duration",
		"1:2:3:4": "not a duration", "10000d10000d": "more than 50 years", "999999999999d": "more than 50 years", "99999-0:0": "more than 50 years",
	})
}

func TestGPUChoices(t *testing.T) {
	wantValues(t, map[string]events.GPUChoice{
		"0": {}, "2": {Count: 2}, "2.0": {Count: 2}, "0.25": {Milli: 250}, "shared": {Shared: true},
		"H100": {Model: "H100", Count: 1}, "h100 : 8": {Model: "h100", Count: 8}, "A100-80GB:4": {Model: "A100-80GB", Count: 4},
		"T4:0.5": {Model: "T4", Milli: 500}, "T4:Shared": {Model: "T4", Shared: true}, "A100-1g.10gb": {Model: "A100-1g.10gb", Count: 1},
	})
	wantErrors[events.GPUChoice](t, map[string]string{
		"": "names no GPU", ":8": "names no GPU", "H100:": "not a number of GPUs", "8:H100": "like 2, H100:8", "-1": "not a number of GPUs",
		"1.5": "write 2", "0.0001": "too many decimals", "H100,H200": "[H100:8, H200:8]", "0,5": "a share like 0.5",
	})
}

func TestGPUAlternativesAreAListOnlyWhenThereAreSeveral(t *testing.T) {
	for typed, want := range map[string]string{`2`: `"2"`, `["H100"]`: `"H100:1"`, `["H100:8", 0.5]`: `["H100:8","0.5"]`, `null`: `null`} {
		var choices events.GPUChoices
		if err := json.Unmarshal([]byte(typed), &choices); err != nil {
			t.Fatalf("%s: %v", typed, err)
		}
		if got, err := json.Marshal(choices); err != nil || string(got) != want {
			t.Errorf("%s is written as %s, %v; want %s", typed, got, err, want)
		}
	}
}

func TestReducersAreAutoOrACount(t *testing.T) {
	for typed, want := range map[string]events.Reducers{
		`"auto"`: {Auto: true}, `4`: {Count: 4}, `4.0`: {Count: 4}, `{"count":2,"image":"r"}`: {Count: 2, Image: "r"},
	} {
		var got events.Reducers
		if err := json.Unmarshal([]byte(typed), &got); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s reads as %+v, %v", typed, got, err)
		}
	}
	wantErrors[events.Reducers](t, map[string]string{"many": "neither auto nor a count", "99999999999": "neither auto nor a count"})
}

func TestValuesPrintAsPeopleTypeThem(t *testing.T) {
	for _, c := range [][2]string{
		{(1536 * events.GB).String(), "1536GB"},
		{(2 * events.TB).Rounded(), "2TB"},
		{(1872 * events.GB).Rounded(), "1872GB"},
		{(20*events.TB + 600*events.GB).Rounded(), "20.5TB"},
		{(81559 * events.MB).Rounded(), "79.6GB"},
		{events.Size(0).Rounded(), "0GB"},
		{events.VRAM{Size: 10445 * events.MB}.String(), "10.2GB"},
		{events.Cores(2500).String(), "2.5"},
		{events.Duration(36*time.Hour + time.Second).String(), "1d12h1s"},
		{events.Duration(-time.Minute).String(), "-1m"},
		{events.GPUChoices{{Model: "H100", Count: 8}, {Milli: 50}}.String(), "H100:8 or 0.05"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func FuzzValuesReadBackFromTheirJSON(f *testing.F) {
	for _, seed := range []string{"80GB", "10.2gi", "81559MiB", "0.25", "12.10", "1h30m", "1-12:00:00", "H100:8", "T4:shared"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "?")
		roundTrip[events.Size](t, text)
		roundTrip[events.VRAM](t, text)
		roundTrip[events.Cores](t, text)
		roundTrip[events.Price](t, text)
		roundTrip[events.Version](t, text)
		roundTrip[events.Duration](t, text)
		roundTrip[events.GPUChoice](t, text)
	})
}
