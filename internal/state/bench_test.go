package state_test

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
)

// BenchmarkSnapshot has 10,000 queued jobs.
func BenchmarkSnapshot(b *testing.B) {
	w := statetest.New(b, "nodes: [{name: node, cpu: 96, memory: 768GB, gpus: [{name: H100, count: 8}]}]")
	for i := range 10_000 {
		w.Submit(fmt.Sprintf("name: job-%d\ntags: [sweep]\nresources: {gpu: 1, cpu: 4, memory: 16GB}", i))
	}
	var text bytes.Buffer
	if err := w.State.Snapshot().Write(&text); err != nil {
		b.Fatal(err)
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"copy", func() error { w.State.Snapshot(); return nil }},
		{"write", func() error { return w.State.Snapshot().Write(io.Discard) }},
		{"load", func() error { _, err := state.Load(bytes.NewReader(text.Bytes())); return err }},
	} {
		b.Run(step.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := step.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
