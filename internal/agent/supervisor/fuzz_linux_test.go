package supervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func FuzzRecordsAndLaunches(f *testing.F) {
	launch, err := encodeLaunch(Launch{Dir: "/work", Argv: []string{"a", "\xff"}, Env: []string{"A=b"}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(launch)
	f.Add([]byte(`{"mark":"m","exit_code":0,"ended_at":"2030-01-01T00:00:00Z","final":true}`))
	f.Add([]byte("berth-status 999 0 {}\n"))
	// Counts whose sum wraps around, and a text that claims 4 GB.
	header := launch[:binary.Size(launchHeader{})]
	f.Add(slices.Concat(header[:len(header)-8], []byte{0xFD, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0}))
	f.Add(slices.Concat(header, []byte{0xFF, 0xFF, 0xFF, 0xFF}))
	f.Fuzz(func(t *testing.T, data []byte) {
		summed := fmt.Appendf(nil, "%s %d m %s %s\n", statusMagic, formatVersion, checksumText(data), data)
		for _, file := range [][]byte{data, summed} {
			file = slices.Concat(file, make([]byte, max(0, firstRecordAt-len(file))), file) // as progress, and as the first record
			if found, err := readStatus(bytes.NewReader(file)); (err != nil && !errors.Is(err, errNewerFormat) && !errors.Is(err, errBadFirstRecord)) || found.nextSlot > slotCount {
				t.Errorf("got %+v, %v", found, err)
			}
		}
		if launch, err := decodeLaunch(bytes.NewReader(data)); err == nil {
			encoded, err := encodeLaunch(launch)
			again, errAgain := decodeLaunch(bytes.NewReader(encoded))
			if errors.Join(err, errAgain) != nil || len(launch.Argv) == 0 || again.Dir != launch.Dir || !slices.Equal(again.Argv, launch.Argv) || !slices.Equal(again.Env, launch.Env) {
				t.Errorf("%+v reads back as %+v, %v, %v", launch, again, err, errAgain)
			}
		}
	})
}
