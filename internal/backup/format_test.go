package backup

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"testing"

	"github.com/berth/berth/internal/state"
)

// FuzzCheckBackup packs its input, since hardly any change to a packed file would pass gzip's sum.
func FuzzCheckBackup(f *testing.F) {
	var snapshot bytes.Buffer
	compressor := gzip.NewWriter(&snapshot)
	if err := errors.Join(state.New().Snapshot().Write(compressor), compressor.Close()); err != nil {
		f.Fatal(err)
	}
	first, err := json.Marshal(head{Summary{Version: formatVersion, Format: state.Format}, map[string][]byte{"a": {1}}, snapshot.Bytes()})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(append(first, `{"stream":{"name":"BERTH_LOG"}} {"subject":"a","header":{"A":["b"]},"data":"e30="} {"end":true}`...))
	f.Add([]byte(`{"version":99}`))
	zip, _ := gzip.NewWriterLevel(nil, gzip.NoCompression) // the level is valid
	f.Fuzz(func(t *testing.T, text []byte) {
		var file bytes.Buffer
		zip.Reset(&file)
		if _, err := zip.Write(text); err != nil || zip.Close() != nil {
			t.Fatal("the input was not packed", err)
		}
		summary, _, err := Check(bytes.NewReader(file.Bytes()))
		if err == nil && (summary.Version != formatVersion || summary.Format > state.Format) {
			t.Errorf("%+v was accepted", summary)
		}
		if _, _, err := Check(bytes.NewReader(file.Bytes()[:file.Len()-1])); err == nil {
			t.Error("a file that is cut short was accepted")
		}
	})
}
