package state_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// BenchmarkSnapshot has 10,000 queued jobs.
func BenchmarkSnapshot(b *testing.B) {
	w := statetest.New(b, "nodes: [{name: node, cpu: 96, memory: 768GB, gpus: [{name: H100, count: 8}]}]")
	for i := range 10_000 {
		w.Submit(fmt.Sprintf("name: job-%d\ntags: [sweep]\nresources: {gpu: 1, cpu: 4, memory: 16GB}", i))
	}
	timeSnapshots(b, w.State)
}

func timeSnapshots(b *testing.B, st *state.State) {
	var text bytes.Buffer
	if err := st.Snapshot().Write(&text); err != nil {
		b.Fatal(err)
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"copy", func() error { st.Snapshot(); return nil }},
		{"write", func() error { return st.Snapshot().Write(io.Discard) }},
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

// BenchmarkSummaries has as many as a state keeps.
func BenchmarkSummaries(b *testing.B) {
	st := state.New()
	spec := statetest.New(b, "nodes: [{name: node, cpu: 1, memory: 1GB}]").Spec("")
	apply := func(subject string, data any) {
		fact := events.Event{ID: "fact", Source: "bench", Sequence: st.Sequence + 1, Time: time.Now().UTC(), Team: "vision", Subject: subject, Data: data}
		if err := st.Apply(fact); err != nil {
			b.Fatal(err)
		}
	}
	outcome := events.Outcome{State: events.Succeeded, ExitCode: new(0)}
	outcome.Reason = events.Reason{Code: events.CodeCompleted, Message: "exited with code 0"}
	finish := func(jobs int) {
		for range jobs {
			id, name := strings.ToLower(rand.Text()[:14]), fmt.Sprintf("job-%d", st.Sequence)
			apply(id, &events.JobAccepted{ID: id, Name: name, User: "root", Spec: *spec, SpecDigest: rand.Text()})
			apply(id, &events.JobFinished{Outcome: outcome})
		}
		if err := st.Archive(0); err != nil {
			b.Fatal(err)
		}
	}
	expire := func(border events.TeamExpiry) {
		apply("jobs", &events.HistoryExpired{Teams: map[string]events.TeamExpiry{"vision": border}})
	}
	finish(500_000)
	expire(events.TeamExpiry{Details: st.Sequence})
	if len(st.History()) != 500_000 {
		b.Fatalf("%d summaries are kept", len(st.History()))
	}
	timeSnapshots(b, st)
	b.Run("expire", func(b *testing.B) {
		const batch = 5000
		for b.Loop() {
			b.StopTimer()
			finish(batch)
			b.StartTimer()
			expire(events.TeamExpiry{Details: st.Sequence, Summaries: st.History()[batch-1].EndSequence})
		}
	})
}
