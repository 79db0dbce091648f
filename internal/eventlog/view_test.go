package eventlog_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/state"
)

func awaitView(t *testing.T, log *eventlog.Log) {
	t.Helper()
	natstest.Eventually(t, "a view", func() bool {
		var folded, queried *state.State
		log.Read(func(st *state.State) { folded = st })
		log.Query(func(st *state.State) { queried = st })
		return queried != folded
	})
}

func TestAQueryOfALargeStateHoldsUpNoWriterAndMissesNoFact(t *testing.T) {
	log := natstest.Open(t, natstest.Start(t).Connect())
	writer := takeOver(t, log, "intake")
	natstest.Must(t, write(t, writer, jobs("first", 2500)...))
	awaitView(t, log)
	for round := range 20 {
		log.Query(func(st *state.State) {
			if st.Sequence != log.Sequence() {
				t.Fatalf("the query has the facts up to %d of %d", st.Sequence, log.Sequence())
			}
			natstest.Must(t, write(t, writer, jobs(fmt.Sprint(round), 3)...)) // which returns once they are folded
		})
	}
}

func TestSnapshotsOfAViewGiveTheStateOfTheFold(t *testing.T) {
	server := natstest.Start(t)
	first := natstest.Open(t, server.Connect())
	writer := takeOver(t, first, "intake")
	natstest.Must(t, write(t, writer, jobs("first", 2500)...))
	grow(t, first, writer, 3)

	// This one's view begins from a snapshot.
	second := natstest.Open(t, server.Connect())
	writer = takeOver(t, second, "matcher")
	awaitView(t, second)
	for range 3 {
		natstest.Must(t, second.MarkPublished(t.Context(), second.Sequence()))
		grow(t, second, writer, 1)
	}
	expectSameState(t, first, natstest.Open(t, server.Connect()))
}
