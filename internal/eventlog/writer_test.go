package eventlog_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

func TestBatchIsStoredWholeOrNotAtAll(t *testing.T) {
	conn := natstest.Start(t).Connect()
	log := natstest.Open(t, conn)
	writer := takeOver(t, log, "intake")
	tail := natstest.Subscribe(t, conn, "berth.stored.intake.facts")
	reconfigure(t, conn, func(config *jetstream.StreamConfig) { config.MaxMsgs = 3 })
	refused := jobs("refused", 3)
	for _, fact := range refused { // so that each needs a message
		fact.Data.(*events.JobAccepted).Name = strings.Repeat("n", 600<<10)
	}
	expectError(t, write(t, writer, refused...), "storage is full")
	expectError(t, write(t, writer, jobs("spent", 1)...), "storage is full")

	writer.Close()
	natstest.Must(t, write(t, takeOver(t, log, "intake"), jobs("kept", 2)...))
	if ids := queued(t, log); !slices.Equal(ids, []string{"kept-0", "kept-1"}) {
		t.Errorf("the log has %q, want nothing of the refused batch", ids)
	}
	if first, err := tail.NextMsg(natstest.Patience); err != nil || !strings.Contains(string(first.Data), "kept-0") {
		t.Errorf("a follower saw %v, which was never committed (%v)", first, err)
	}
}

func TestDeposedWriterIsRefused(t *testing.T) {
	for _, size := range []int{1, 3} {
		server := natstest.Start(t)
		log := natstest.Open(t, server.Connect())
		old, other := takeOver(t, log, "matcher"), takeOver(t, log, "intake")
		old.Close() // as if it had stalled
		takeOver(t, natstest.Open(t, server.Connect()), "matcher")
		if err := write(t, old, jobs("late", size)...); !errors.Is(err, eventlog.ErrDeposed) {
			t.Errorf("a late write of %d gave %v, want %v", size, err, eventlog.ErrDeposed)
		}
		natstest.Must(t, write(t, other, jobs("other", 1)...))
		if ids := queued(t, log); !slices.Equal(ids, []string{"other-0"}) {
			t.Errorf("the log has %q, want only the other service's fact", ids)
		}
	}
}

func TestOfTwoRacingWritersOneWins(t *testing.T) {
	server := natstest.Start(t)
	logs := []*eventlog.Log{natstest.Open(t, server.Connect()), natstest.Open(t, server.Connect())}
	var want []string
	for round := range 24 {
		writers := []*eventlog.Writer{candidate(t, logs[0], "matcher"), candidate(t, logs[1], "matcher")}
		// Single writes and batches meet in every pairing.
		batches := [][]events.Event{jobs(fmt.Sprint("a", round), round%2), jobs(fmt.Sprint("b", round), round%3)}
		errs := make([]error, 2)
		var racing sync.WaitGroup
		for i, writer := range writers {
			racing.Go(func() { errs[i] = write(t, writer, append([]events.Event{writer.Started()}, batches[i]...)...) })
		}
		racing.Wait()
		winner := slices.Index(errs, nil)
		if winner < 0 || !errors.Is(errs[1-winner], eventlog.ErrDeposed) {
			t.Fatalf("round %d ended with %v, want one winner and one deposed", round, errs)
		}
		for _, fact := range batches[winner] {
			want = append(want, fact.Subject)
		}
		writers[winner].Close()
		natstest.Must(t, logs[winner].CatchUp(t.Context())) // the server has then seen the lease end
	}
	if got := queued(t, logs[0]); !slices.Equal(got, want) {
		t.Errorf("the log has %q, want %q", got, want)
	}
}

func TestCandidateStandsByUntilTheActiveInstanceDies(t *testing.T) {
	server := natstest.Start(t)
	conn := server.Connect()
	takeOver(t, natstest.Open(t, conn), "matcher")
	log := natstest.Open(t, server.Connect())

	ctx, giveUp := context.WithCancel(natstest.Context(t))
	if _, err := log.Candidate(ctx, "matcher", giveUp); !errors.Is(err, context.Canceled) {
		t.Fatalf("beside a live instance, the candidate got %v", err)
	}
	writer, err := log.Candidate(natstest.Context(t), "matcher", conn.Close)
	natstest.Must(t, err)
	natstest.Must(t, write(t, writer, writer.Started()))
}

func TestAConditionalWriteFailsOnceAnotherHasBeenStored(t *testing.T) {
	conn := natstest.Start(t).Connect()
	log := natstest.Open(t, conn)
	open := func() *eventlog.ConditionalWriter {
		writer, err := eventlog.OpenConditional(t.Context(), conn, "gateway")
		natstest.Must(t, err)
		return writer
	}
	for _, round := range []string{"first", "second"} {
		early, late := open(), open()
		natstest.Must(t, write(t, takeOver(t, log, "other-"+round), jobs("other-"+round, 1)...))
		facts := jobs(round, 1500)
		natstest.Must(t, early.Append(t.Context(), facts))
		if err := late.Append(t.Context(), jobs("late", 1)); !errors.Is(err, eventlog.ErrDeposed) {
			t.Errorf("the %s late write gave %v", round, err)
		}
		if got, want := open().NewestID(), facts[len(facts)-1].ID; got != want {
			t.Errorf("the newest fact is %q, want %q", got, want)
		}
	}
	if ids := queued(t, log); len(ids) != 3002 {
		t.Errorf("the log has %d of 3002 jobs", len(ids))
	}
}
