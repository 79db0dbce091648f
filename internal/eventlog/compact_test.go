package eventlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

// grow writes so many rounds of ten jobs, and compacts after each.
func grow(t *testing.T, log *eventlog.Log, writer *eventlog.Writer, rounds int) {
	t.Helper()
	for range rounds {
		natstest.Must(t, write(t, writer, jobs(fmt.Sprint("at-", log.Sequence()), 10)...))
		_, err := log.Compact(natstest.Context(t), 5, 10)
		natstest.Must(t, err)
	}
}

func expectSameState(t *testing.T, want, got *eventlog.Log) {
	t.Helper()
	natstest.Must(t, want.CatchUp(natstest.Context(t)))
	natstest.Must(t, got.CatchUp(natstest.Context(t)))
	oldest, err := want.Oldest(natstest.Context(t))
	natstest.Must(t, err)
	want.Read(func(want *state.State) {
		got.Read(func(got *state.State) {
			for message := want.MessageOf(oldest); message <= max(want.LastMessage(), got.LastMessage()); message++ {
				if want.LastFactOf(message) != got.LastFactOf(message) || want.LastMessage() != got.LastMessage() {
					t.Fatalf("message %d of %d ends at fact %d, want %d", message, got.LastMessage(), got.LastFactOf(message), want.LastFactOf(message))
				}
			}
			if difference := statetest.Difference(want, got); difference != "" {
				t.Errorf("the states differ; %s", difference)
			}
		})
	})
}

func streamOf(t *testing.T, conn *nats.Conn, name string) jetstream.Stream {
	t.Helper()
	js, _ := logStream(t, conn)
	stream, err := js.Stream(t.Context(), name)
	natstest.Must(t, err)
	return stream
}

func TestTrimmedLogStaysSmallAndOpensWhole(t *testing.T) {
	server := natstest.Start(t)
	conn := server.Connect()
	live := natstest.Open(t, conn)
	grow(t, live, takeOver(t, live, "intake"), 20)
	if kept := streamOf(t, conn, streams.Log).CachedInfo().State.Msgs; kept > 20 {
		t.Errorf("the log keeps %d of 200 facts", kept)
	}
	if kept := streamOf(t, conn, streams.Snapshots).CachedInfo().State.Msgs; kept != 4 {
		t.Errorf("the snapshots are %d messages, want two with a part and a manifest each", kept)
	}
	server.Restart()
	expectSameState(t, live, natstest.Open(t, server.Connect()))
}

func TestTrimmingLeavesEveryFence(t *testing.T) {
	log := natstest.Open(t, natstest.Start(t).Connect())
	neverWrote := candidate(t, log, "matcher") // its fence is 0, which an empty subject would pass
	deposed := takeOver(t, log, "matcher")
	deposed.Close()
	idle := takeOver(t, log, "matcher")
	grow(t, log, takeOver(t, log, "intake"), 6)

	if oldest, err := log.Oldest(t.Context()); err != nil || oldest < 30 {
		t.Errorf("an idle writer holds the log at fact %d (%v)", oldest, err)
	}
	expectError(t, write(t, neverWrote, neverWrote.Started()), "taken over")
	expectError(t, write(t, deposed, jobs("deposed", 1)...), "taken over")
	natstest.Must(t, write(t, idle, jobs("idle", 1)...))
}

func TestAWriterGoesOnPastACheckpointThatItHasYetToFold(t *testing.T) {
	server := natstest.Start(t)
	lateConn := server.Connect()
	live, late := natstest.Open(t, server.Connect()), natstest.Open(t, lateConn)
	writer := takeOver(t, late, "matcher")
	natstest.Must(t, live.CatchUp(t.Context()))
	resume := server.Hold(lateConn)
	compactor, err := eventlog.OpenConditional(t.Context(), server.Connect(), "matcher")
	natstest.Must(t, err)
	natstest.Must(t, compactor.Append(t.Context(), []events.Event{
		{ID: "checkpoint", Team: events.FleetTeam, Subject: "matcher", Data: &events.ServiceCheckpointed{Service: "matcher"}},
	}))
	resume()
	natstest.Must(t, write(t, writer, jobs("after", 1)...))
}

func TestReaderThatTheTrimHasPassedGoesOnFromASnapshot(t *testing.T) {
	server := natstest.Start(t)
	conn, lateConn := server.Connect(), server.Connect()
	live, late := natstest.Open(t, conn), natstest.Open(t, lateConn)
	stale := takeOver(t, late, "matcher")
	natstest.Must(t, live.CatchUp(t.Context()))
	resume := server.Hold(lateConn)
	grow(t, live, takeOver(t, live, "intake"), 4)
	resume()
	expectSameState(t, live, late)
	late.Read(func(st *state.State) {
		if _, active := stale.Active(st); active {
			t.Error("a service that remembers the old state is still active")
		}
	})
}

// spoilSnapshot removes the content of the newest snapshot, or with 1 of the one before.
func spoilSnapshot(t *testing.T, conn *nats.Conn, back uint64) {
	t.Helper()
	stream := streamOf(t, conn, streams.Snapshots)
	natstest.Must(t, stream.DeleteMsg(t.Context(), stream.CachedInfo().State.LastSeq-1-2*back))
}

func TestDamagedSnapshotIsPassedOverUnlessItIsTheLast(t *testing.T) {
	conn := natstest.Start(t).Connect()
	live := natstest.Open(t, conn)
	grow(t, live, takeOver(t, live, "intake"), 4)

	spoilSnapshot(t, conn, 0)
	opened := natstest.Open(t, conn)
	expectSameState(t, live, opened)
	if warnings := opened.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "the snapshot at fact 42 cannot be read") {
		t.Errorf("the warnings are %q", warnings)
	}
	spoilSnapshot(t, conn, 1)
	_, err := eventlog.Open(natstest.Context(t), conn, nil)
	expectError(t, err, "the snapshot at fact 32 cannot be read")
	expectError(t, err, "berth restore")
}

func TestNewerSnapshotIsRefused(t *testing.T) {
	conn := natstest.Start(t).Connect()
	live := natstest.Open(t, conn)
	grow(t, live, takeOver(t, live, "intake"), 1)
	newer, err := json.Marshal(map[string]any{"format": state.Format + 1, "log": live.ID(), "sequence": 11})
	natstest.Must(t, err)
	_, err = conn.Request("berth.snapshot.whole", newer, natstest.Patience)
	natstest.Must(t, err)

	_, err = eventlog.Open(natstest.Context(t), conn, nil)
	expectError(t, err, "upgrade berth")
	_, err = live.Compact(natstest.Context(t), 1, 1)
	expectError(t, err, "upgrade berth")
}

func TestLostLogIsNotBegunAnew(t *testing.T) {
	conn := natstest.Start(t).Connect()
	live := natstest.Open(t, conn)
	grow(t, live, takeOver(t, live, "intake"), 1)
	js, _ := logStream(t, conn)
	natstest.Must(t, js.DeleteStream(t.Context(), streams.Log))
	_, err := eventlog.Open(natstest.Context(t), conn, nil)
	expectError(t, err, "BERTH_LOG is gone")
}

func TestLongLogIsReplayedInBulk(t *testing.T) {
	server := natstest.Start(t)
	live := natstest.Open(t, server.Connect())
	natstest.Must(t, write(t, takeOver(t, live, "intake"), jobs("job", 1500)...))
	if ids := queued(t, natstest.Open(t, server.Connect())); len(ids) != 1500 {
		t.Errorf("the replay has %d of 1500 jobs", len(ids))
	}
}

func TestRestoreGivesTheSameStateAndOutranksEarlierTakeovers(t *testing.T) {
	liveConn := natstest.Start(t).Connect()
	live := natstest.Open(t, liveConn)
	grow(t, live, takeOver(t, live, "intake"), 4)
	var file bytes.Buffer
	_, err := backup.Write(natstest.Context(t), &file, liveConn, live, nil, true)
	natstest.Must(t, err)

	conn := natstest.Start(t).Connect()
	cut := file.Bytes()[:file.Len()-30]
	_, _, err = backup.Check(bytes.NewReader(cut))
	expectError(t, err, "cut short")
	// An interrupted restore leaves nothing that a service would take for the whole.
	expectError(t, backup.Load(natstest.Context(t), conn, bytes.NewReader(cut), unamended), "cut short")
	_, err = eventlog.Open(natstest.Context(t), conn, nil)
	expectError(t, err, "a restore has not finished")

	natstest.Must(t, backup.Load(natstest.Context(t), conn, bytes.NewReader(file.Bytes()), unamended))
	restored := natstest.Open(t, conn)
	if published, err := restored.Published(t.Context()); err != nil || published != live.Sequence() {
		t.Errorf("subscribers would get the facts after %d again (%v)", published, err)
	}
	natstest.Must(t, live.MarkPublished(t.Context(), live.Sequence()))
	expectSameState(t, live, restored)
	if restored.ID() != live.ID() || restored.Rank(1) <= live.Rank(1e9) {
		t.Errorf("the ID is %s, want %s; a takeover ranks %d, want above %d", restored.ID(), live.ID(), restored.Rank(1), live.Rank(1e9))
	}
	natstest.Must(t, write(t, takeOver(t, restored, "intake"), jobs("later", 1)...))
	expectError(t, backup.Load(natstest.Context(t), conn, bytes.NewReader(file.Bytes()), unamended), "overwrites nothing")
}

func unamended(*state.State, backup.Summary) ([]events.Event, error) { return nil, nil }
