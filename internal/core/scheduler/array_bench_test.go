package scheduler_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// BenchmarkAnArrayToItsEnd places and finishes every member of an array, one in a hundred by failing, while
// a second array waits for each. The cost of a member must not grow with their number.
func BenchmarkAnArrayToItsEnd(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var memory runtime.MemStats
			for b.Loop() {
				st := runArray(b, size)
				runtime.GC()
				runtime.ReadMemStats(&memory)
				runtime.KeepAlive(st)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/member")
			b.ReportMetric(float64(memory.HeapAlloc)/float64(size), "heap-B/member")
		})
	}
}

func runArray(b *testing.B, size int) *state.State {
	w := statetest.New(b, "nodes: [{name: n, count: 100, cpu: 64, memory: 64GB, gpus: [{name: NVIDIA L4, count: 8}]}]")
	st := w.State
	apply := func(facts ...events.Event) {
		for _, fact := range facts {
			fact.Sequence, fact.Time, fact.ID, fact.Source = st.Sequence+1, w.Now, "fact", state.Source("intake")
			if err := st.Apply(fact); err != nil {
				b.Fatal(err)
			}
		}
	}
	submit := func(key string, job events.JobSpec) *state.Array {
		job.Command.Script, job.Array = "true", &events.ArrayMember{Range: fmt.Sprintf("1-%d", size)}
		verdict := admission.Decide(st, admission.Submission(state.Caller{Team: w.Team, User: w.User}, "bench", key, job), w.Now)
		apply(verdict.Fact)
		return st.Array(verdict.Fact.Subject)
	}
	array := submit("first", events.JobSpec{Resources: events.Resources{GPU: events.GPUChoices{{Count: 1}}}})
	submit("second", events.JobSpec{AfterEach: []string{array.ID}, Paused: true})
	for matcher := new(scheduler.Scheduler); array.Unfinished > 0; {
		facts, _ := matcher.Round(st, w.Now)
		apply(facts...)
		for _, job := range st.Placed() {
			outcome := events.Outcome{State: events.Succeeded}
			if job.Index()%100 == 0 {
				outcome.State = events.Failed
			}
			apply(job.Fact(&events.AttemptEnded{Attempt: 1, Outcome: outcome}), job.Fact(&events.JobFinished{Outcome: outcome}))
		}
		apply(admission.FinishAbandoned(st)...)
		if err := st.Archive(2500); err != nil {
			b.Fatal(err)
		}
	}
	return st
}
