package admission_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// BenchmarkAccepting takes a request as far as the fold, without NATS.
func BenchmarkAccepting(b *testing.B) {
	w := statetest.New(b, "nodes: [{name: node, count: 1200, cpu: 96, memory: 768GB, gpus: [{name: H100, count: 8}]}]")
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		body := fmt.Appendf(nil, `{"specversion":"1.0","id":"%d","source":"bench","type":"berth.job.submit.v1","datacontenttype":"application/json",`+
			`"data":{"name":"job-%[1]d","tags":["sweep"],"command":["true"],"resources":{"gpu":"1","cpu":4,"memory":"16GB"}}}`, i)
		fact := admission.Decide(w.State, admission.Read(state.Caller{Team: w.Team, User: w.User}, http.Header{}, body), w.Now).Fact
		fact.ID, fact.Source, fact.Time, fact.Sequence = "fact", state.Source("intake"), w.Now, w.State.Sequence+1
		stored, err := fact.MarshalJSON()
		var folded events.Event
		if err != nil || folded.UnmarshalJSON(stored) != nil || w.State.Apply(folded) != nil || w.State.Queued() != i+1 {
			b.Fatalf("job %d is not queued: %s, %v", i, stored, err)
		}
	}
}
