package output

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/output/frame"
)

func FuzzOutputMessages(f *testing.F) {
	const header = "\x01" + "\x00\x00\x00\x00\x00\x00\x00\x20" + "\x00\x00\x00\x00\x00\x00\x00\x09"
	f.Add("berth.output.job.1.0", []byte(header+"\x01\x00\x00\x00\x02a\n\x02\x00\x00\x00\x01b"))
	f.Add("berth.output.job.1.x", []byte(header+"\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, subject string, data []byte) {
		end, output, err := decodeMessage(&jetstream.RawStreamMsg{Subject: subject, Data: data})
		if err != nil {
			return
		}
		size, offset := headerBytes, end.Bytes
		for i := len(output) - 1; i >= 0; i-- {
			size, offset = size+frame.HeaderBytes+len(output[i].Data), offset-int64(len(output[i].Data))
			if output[i].Offset != offset {
				t.Errorf("part %d is at %d, and not at %d", i, output[i].Offset, offset)
			}
		}
		if size != len(data) {
			t.Errorf("%d of %d bytes were read", size, len(data))
		}
	})
}
