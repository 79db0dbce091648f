package eventlog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"testing"

	"github.com/berth/berth/internal/state"
)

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
