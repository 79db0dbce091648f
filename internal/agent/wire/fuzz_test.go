package wire_test

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

func FuzzOutputReadsBack(f *testing.F) {
	sample := wire.Output{ID: output.TaskID{Job: "a\nb", Attempt: 1}, FileEnd: 9, Output: []events.Output{{Data: []byte("one\n")}, {Stderr: true, Data: []byte{0xFF}}}}
	message := sample.Encode()
	if got, err := wire.DecodeOutput(message); err != nil || !reflect.DeepEqual(got, sample) {
		f.Fatalf("%+v reads back as %+v, %v", sample, got, err)
	}
	if got, err := wire.DecodeOutput(message[:len(message)-1]); err == nil {
		f.Fatalf("a message that is cut short gave %+v", got)
	}
	f.Add(message)
	f.Add([]byte("{}\n\x01\xFF\xFF\xFF\xFF"))
	f.Fuzz(func(t *testing.T, message []byte) {
		if output, err := wire.DecodeOutput(message); err == nil {
			if again, err := wire.DecodeOutput(output.Encode()); err != nil || !bytes.Equal(again.Encode(), output.Encode()) {
				t.Errorf("%+v reads back as %+v, %v", output, again, err)
			}
		}
	})
}
