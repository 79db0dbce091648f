package match_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/decide/match"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// largeWorld has 1,200 nodes with 7,200 GPUs.
func largeWorld(b *testing.B) world {
	return newWorld(b,
		node("h100", cards(8, h100), roomy, "count: 400"), node("a100", cards(8, a100), roomy, "count: 400"), node("t4", cards(2, t4), roomy, "count: 400"))
}

// fullWorld has no GPU free, and 4,000 jobs of 200 shapes that have been told so.
func fullWorld(b *testing.B) world {
	w := largeWorld(b)
	for _, gpus := range []string{"H100:8", "A100:8", "T4:2"} {
		w.Submit(gang(400, "gpu: "+gpus))
	}
	gpus := []string{"1", "H100:8", "A100:2", "[H100:4, A100:4]", "0.5", "T4:1", "16", "L4"}
	for i := range 4000 {
		w.Submit(gang([]int{1, 1, 1, 2, 8}[i%5], fmt.Sprintf("gpu: %s, memory: %dGB", gpus[i%8], 8+i%200/40*8+i%5)))
	}
	for facts := w.round(); len(facts) > 0; {
		facts = w.round()
	}
	return w
}

func BenchmarkRoundsPlace4000JobsOn1200Nodes(b *testing.B) {
	const jobs = 4000
	w := largeWorld(b)
	for range jobs {
		w.Submit(needs("gpu: 1"))
	}
	for b.Loop() {
		st := state.New()
		var matcher match.Matcher
		for facts := w.Log; len(facts) > 0; facts, _ = matcher.Round(st, w.Now) {
			for _, fact := range facts {
				fact.Sequence = st.Sequence + 1
				if err := st.Apply(fact); err != nil {
					b.Fatal(err)
				}
			}
		}
		if len(st.Queue()) > 0 {
			b.Fatalf("%d jobs were left", len(st.Queue()))
		}
	}
	b.ReportMetric(float64(jobs*b.N)/b.Elapsed().Seconds(), "jobs/s")
}

func BenchmarkRoundOnAFullFleetWithALongMixedQueue(b *testing.B) {
	w := fullWorld(b)
	for b.Loop() {
		if facts, _ := new(match.Matcher).Round(w.State, w.Now); len(facts) > 0 {
			b.Fatalf("got %d facts", len(facts))
		}
	}
}

func BenchmarkPlanOfAGangOnAFullFleet(b *testing.B) {
	w := fullWorld(b)
	job := w.Spec(gang(8, "gpu: H100:8"))
	for b.Loop() {
		if plan := match.Why(w.State, match.Imagined(w.State, state.Caller{}, *job), w.Now); plan.Verdict != events.Later {
			b.Fatalf("got %s", plan.Verdict)
		}
	}
}
