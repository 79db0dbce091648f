package eventlog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/output/frame"
	"github.com/berth/berth/internal/state"
)

func FuzzOutputMessages(f *testing.F) {
	const header = "\x01" + "\x00\x00\x00\x00\x00\x00\x00\x20" + "\x00\x00\x00\x00\x00\x00\x00\x09"
	f.Add("berth.output.job.1.0", []byte(header+"\x01\x00\x00\x00\x02a\n\x02\x00\x00\x00\x01b"))
	f.Add("berth.output.job.1.x", []byte(header+"\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, subject string, data []byte) {
		end, output, err := decodeOutput(&jetstream.RawStreamMsg{Subject: subject, Data: data})
		if err != nil {
			return
		}
		size, offset := outputHeaderBytes, end.Bytes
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

// FuzzCheckBackup packs its input, since hardly any change to a packed file would pass gzip's sum.
func FuzzCheckBackup(f *testing.F) {
	snapshot, err := pack(state.New().Snapshot())
	if err != nil {
		f.Fatal(err)
	}
	head, err := json.Marshal(backupHead{Summary{Version: backupVersion, Format: state.Format}, map[string][]byte{"a": {1}}, snapshot})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(append(head, `{"stream":{"name":"BERTH_LOG"}} {"subject":"a","header":{"A":["b"]},"data":"e30="} {"end":true}`...))
	f.Add([]byte(`{"version":99}`))
	zip, _ := gzip.NewWriterLevel(nil, gzip.NoCompression) // the level is valid
	f.Fuzz(func(t *testing.T, text []byte) {
		var file bytes.Buffer
		zip.Reset(&file)
		if _, err := zip.Write(text); err != nil || zip.Close() != nil {
			t.Fatal("the input was not packed", err)
		}
		summary, _, err := CheckBackup(bytes.NewReader(file.Bytes()))
		if err == nil && (summary.Version != backupVersion || summary.Format > state.Format) {
			t.Errorf("%+v was accepted", summary)
		}
		if _, _, err := CheckBackup(bytes.NewReader(file.Bytes()[:file.Len()-1])); err == nil {
			t.Error("a file that is cut short was accepted")
		}
	})
}
