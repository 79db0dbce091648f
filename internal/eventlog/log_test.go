package eventlog_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func candidate(t *testing.T, log *eventlog.Log, service string) *eventlog.Writer {
	t.Helper()
	writer, err := log.Candidate(natstest.Context(t), service, func() {})
	natstest.Must(t, err)
	t.Cleanup(writer.Close)
	return writer
}

func takeOver(t *testing.T, log *eventlog.Log, service string) *eventlog.Writer {
	t.Helper()
	writer := candidate(t, log, service)
	natstest.Must(t, write(t, writer, writer.Started()))
	return writer
}

func write(t *testing.T, writer *eventlog.Writer, facts ...events.Event) error {
	for i := range facts {
		facts[i].ID = writer.NewID()
	}
	return writer.Append(natstest.Context(t), facts)
}

// jobs accepts PREFIX-0, PREFIX-1 and so on.
func jobs(prefix string, count int) (facts []events.Event) {
	for i := range count {
		id := fmt.Sprint(prefix, "-", i)
		facts = append(facts, events.Event{Team: "team-a", Subject: id, Data: &events.JobAccepted{ID: id}})
	}
	return facts
}

func queued(t *testing.T, log *eventlog.Log) (ids []string) {
	t.Helper()
	natstest.Must(t, log.CatchUp(natstest.Context(t)))
	log.Read(func(st *state.State) {
		for _, job := range st.Queue() {
			ids = append(ids, job.ID)
		}
	})
	return ids
}

func logStream(t *testing.T, conn *nats.Conn) (jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	js, err := jetstream.New(conn)
	natstest.Must(t, err)
	stream, err := js.Stream(t.Context(), streams.Log)
	natstest.Must(t, err)
	return js, stream
}

func reconfigure(t *testing.T, conn *nats.Conn, change func(*jetstream.StreamConfig)) {
	t.Helper()
	js, stream := logStream(t, conn)
	config := stream.CachedInfo().Config
	change(&config)
	_, err := js.UpdateStream(t.Context(), config)
	natstest.Must(t, err)
}

func expectError(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		t.Errorf("got the error %v, want one that mentions %q", err, mention)
	}
}

func TestReplayAfterARestartGivesTheSameState(t *testing.T) {
	w := statetest.New(t, "nodes: [{name: node, count: 2, cpu: 8, memory: 8GB, gpus: [{name: NVIDIA L4}]}]")
	done, running, cancelled := w.Submit("name: done"), w.Submit("resources: {gpu: 1}"), w.Submit("time: 1h")
	for _, job := range []*state.Job{done, running} {
		w.Apply("matcher", job.Fact(&events.JobPlaced{Attempt: 1, Tasks: []events.Task{{Node: "node-1", Booked: events.Booking{CPUMilli: 1000}}}}))
		w.Start(job)
	}
	w.Succeed(done)
	w.Cancel(cancelled)

	server := natstest.Start(t)
	live := natstest.Open(t, server.Connect())
	natstest.Must(t, write(t, takeOver(t, live, "all"), w.Log...))
	server.Restart()
	replayed := natstest.Open(t, server.Connect())
	live.Read(func(want *state.State) {
		replayed.Read(func(got *state.State) {
			if !reflect.DeepEqual(got, want) || got.Job(running.ID).State != events.Running || replayed.ID() != live.ID() {
				t.Errorf("the replay gave\n%+v\nwant\n%+v", got, want)
			}
		})
	})
}

func TestReaderFollowsOnAfterARestart(t *testing.T) {
	server := natstest.Start(t)
	reader := natstest.Open(t, server.Connect())
	natstest.Must(t, write(t, takeOver(t, reader, "first"), jobs("before", 2)...))
	feed := reader.Feed()
	defer feed.Close()
	server.Restart()
	natstest.Must(t, write(t, takeOver(t, natstest.Open(t, server.Connect()), "second"), jobs("after", 2)...))

	natstest.Must(t, reader.WaitFor(natstest.Context(t), 6))
	natstest.Receive(t, feed.Wake())
	if facts := feed.Take(); len(facts) != 3 || facts[0].Sequence != 4 || facts[2].Subject != "after-1" {
		t.Errorf("the feed has %+v, want facts 4 to 6", facts)
	}
}

func TestFactThatCannotBeFoldedStopsEveryReader(t *testing.T) {
	raised, err := events.Event{ID: "x", Source: "/berth/newer", Data: &events.FormatRaised{Format: state.Format + 1}}.MarshalJSON()
	natstest.Must(t, err)
	for mention, message := range map[string]string{
		"upgrade berth":                string(raised),
		"fact 1 of the log is damaged": `{"specversion": "1.0", "id"`,
		events.TypeJobPlaced:           `{"specversion": "1.0", "id": "x", "source": "s", "type": "berth.job.placed.v1", "data": {"tasks": 7}}`,
	} {
		conn := natstest.Start(t).Connect()
		live := natstest.Open(t, conn)
		natstest.Must(t, conn.Publish("berth.log.newer.fleet.format.x", []byte(message)))
		expectError(t, live.WaitFor(natstest.Context(t), 1), mention)
		expectError(t, live.Err(), mention)
		_, err := eventlog.Open(natstest.Context(t), conn, nil)
		expectError(t, err, mention)
	}
}

func TestFactOfAnUnknownTypeIsPassedOver(t *testing.T) {
	conn := natstest.Start(t).Connect()
	log := natstest.Open(t, conn)
	natstest.Must(t, conn.Publish("berth.log.newer.fleet.thing.x", []byte(`{"specversion": "1.0", "id": "x", "source": "s", "type": "berth.thing.made.v1", "data": {}}`)))
	natstest.Must(t, write(t, takeOver(t, log, "intake"), jobs("job", 1)...))
	if ids := queued(t, log); len(ids) != 1 {
		t.Errorf("the queue is %q, want the job after the unknown fact", ids)
	}
}

func TestGapStopsTheReplay(t *testing.T) {
	for where, subject := range map[string]string{
		"start": "berth.log.*.fleet.>", "middle": "berth.log.b.facts", "end": "berth.log.c.facts", "whole": "berth.log.>",
	} {
		t.Run(where, func(t *testing.T) {
			conn := natstest.Start(t).Connect()
			log := natstest.Open(t, conn)
			for i, writer := range []*eventlog.Writer{takeOver(t, log, "a"), takeOver(t, log, "b"), takeOver(t, log, "c")} {
				natstest.Must(t, write(t, writer, jobs(fmt.Sprint(i), 3)...))
			}
			_, stream := logStream(t, conn)
			natstest.Must(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject(subject)))
			_, err := eventlog.Open(natstest.Context(t), conn, nil)
			expectError(t, err, "missing from the log")
		})
	}
}

func TestUnfitStreamIsRefused(t *testing.T) {
	for mention, change := range map[string]func(*jetstream.StreamConfig){
		"upgrade berth":   func(c *jetstream.StreamConfig) { c.Metadata["berth.format"] = fmt.Sprint(state.Format + 1) },
		"forget messages": func(c *jetstream.StreamConfig) { c.Discard, c.MaxMsgs = jetstream.DiscardOld, 100 },
		"atomic batches":  func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = false },
	} {
		conn := natstest.Start(t).Connect()
		natstest.Open(t, conn)
		reconfigure(t, conn, change)
		_, err := eventlog.Open(natstest.Context(t), conn, nil)
		expectError(t, err, mention)
	}
}

func TestLogThatWasWipedIsNotMistakenForTheOldOne(t *testing.T) {
	conn := natstest.Start(t).Connect()
	old := natstest.Open(t, conn)
	js, _ := logStream(t, conn)
	natstest.Must(t, js.DeleteStream(t.Context(), streams.Log))
	natstest.Open(t, conn)
	expectError(t, old.CatchUp(natstest.Context(t)), "replaced")
}

func TestLogThatHasGoneBackStopsItsReader(t *testing.T) {
	conn := natstest.Start(t).Connect()
	log := natstest.Open(t, conn)
	natstest.Must(t, write(t, takeOver(t, log, "intake"), jobs("a", 3)...))
	js, stream := logStream(t, conn)
	natstest.Must(t, js.DeleteStream(t.Context(), streams.Log))
	_, err := js.CreateStream(t.Context(), stream.CachedInfo().Config)
	natstest.Must(t, err)
	expectError(t, log.CatchUp(natstest.Context(t)), "gone back from message 2 to 0")
}

func TestHistoryComesInPagesWithoutGaps(t *testing.T) {
	log := natstest.Open(t, natstest.Start(t).Connect())
	natstest.Must(t, write(t, takeOver(t, log, "intake"), jobs("job", 1200)...))
	const head = 1150
	pages, want := 0, uint64(1)
	for after := uint64(0); after < head; pages++ {
		facts, next, err := log.History(t.Context(), after, head)
		natstest.Must(t, err)
		for _, fact := range facts {
			if fact.Sequence != want {
				t.Fatalf("got fact %d, want %d", fact.Sequence, want)
			}
			want++
		}
		after = next
	}
	if pages < 2 || want != head+1 {
		t.Errorf("%d pages held %d facts, want several with %d", pages, want-1, head)
	}
}

func TestEachFactIsFoundAmongMessagesOfAnySize(t *testing.T) {
	server := natstest.Start(t)
	live := natstest.Open(t, server.Connect())
	writer := takeOver(t, live, "intake")
	random := rand.New(rand.NewPCG(1, 2))
	subjects := []string{"", "intake"}
	for round := range 40 {
		facts := jobs(fmt.Sprint(round), []int{1, 1, 2, 7, 400}[random.IntN(5)])
		for _, fact := range facts {
			subjects = append(subjects, fact.Subject)
		}
		natstest.Must(t, write(t, writer, facts...))
		if random.IntN(2) == 0 {
			natstest.Must(t, live.MarkPublished(t.Context(), live.Sequence())) // a message with no fact
		}
		_, err := live.Compact(t.Context(), 500, 100)
		natstest.Must(t, errors.Join(err, live.CatchUp(t.Context())))
		for len(subjects) <= int(live.Sequence()) { // a checkpoint
			subjects = append(subjects, "intake")
		}
	}
	for _, log := range []*eventlog.Log{live, natstest.Open(t, server.Connect())} {
		oldest, err := log.Oldest(t.Context())
		head := log.Sequence()
		if err != nil || oldest == 0 || head-oldest < 500 || int(head) != len(subjects)-1 {
			t.Fatalf("the log has the facts after %d up to %d, of %d (%v)", oldest, head, len(subjects)-1, err)
		}
		for after := oldest; after < head; after += 1 + random.Uint64N(20) {
			facts, _, err := log.History(t.Context(), after, after+1)
			if err != nil || len(facts) != 1 || facts[0].Sequence != after+1 || facts[0].Subject != subjects[after+1] {
				t.Fatalf("fact %d is %+v (%v), want %s", after+1, facts, err, subjects[after+1])
			}
		}
		_, _, err = log.History(t.Context(), oldest-1, head)
		expectError(t, err, "has changed under a read")
	}
}
