package publisher_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/publisher"
)

func jobs(prefix string, count int) (facts []events.Event) {
	for i := range count {
		id := fmt.Sprint(prefix, "-", i)
		facts = append(facts, events.Event{Team: "team-a", Subject: id, Data: &events.JobAccepted{ID: id}})
	}
	return facts
}

// expect takes the subscriber's next facts, so one that is repeated, missed or out of order fails it.
func expect(t *testing.T, subscriber *nats.Subscription, facts []events.Event) {
	t.Helper()
	for _, want := range facts {
		message, err := subscriber.NextMsg(natstest.Patience)
		natstest.Must(t, err)
		var got events.Event
		natstest.Must(t, got.UnmarshalJSON(message.Data))
		if got.Subject != want.Subject || got.Sequence != 0 || message.Subject != "berth.event.team-a.job."+want.Subject ||
			message.Header.Get("Content-Type") != events.ContentType {
			t.Fatalf("got %s on %s with %v, want %s", message.Data, message.Subject, message.Header, want.Subject)
		}
	}
}

func TestEachFactComesOnceAndInOrderThroughAHandover(t *testing.T) {
	server := natstest.Start(t)
	writer, first, second := servicetest.New(t, server), servicetest.New(t, server), servicetest.New(t, server)
	subscriber := natstest.Subscribe(t, server.Connect(), "berth.event.team-a.>")
	write := func(prefix string, count int) []events.Event {
		writer.Write("intake", jobs(prefix, count)...)
		return jobs(prefix, count)
	}
	early := write("early", 1200)
	stopFirst := first.Run(publisher.Run)
	stopSecond := second.Run(publisher.Run)
	expect(t, subscriber, append(early, write("live", 1001)...))
	stopFirst()
	expect(t, subscriber, write("standby", 3))
	stopSecond()
	unseen := write("between", 2)
	servicetest.New(t, server).Run(publisher.Run)
	expect(t, subscriber, append(unseen, write("last", 1)...))
}

func TestFactsThatAreStoredWhileThePublisherIsCutOffFollow(t *testing.T) {
	server := natstest.Start(t)
	writer, cutOff := servicetest.New(t, server), servicetest.New(t, server)
	subscriber := natstest.Subscribe(t, server.Connect(), "berth.event.team-a.>")
	cutOff.Run(publisher.Run)
	resume := server.Hold(cutOff.Conn)
	writer.Write("intake", jobs("meanwhile", 3)...)
	resume()
	expect(t, subscriber, jobs("meanwhile", 3))
}

func TestAMembersAcceptanceComesBeforeAnyStoredFactAboutIt(t *testing.T) {
	const members = 20_000
	server := natstest.Start(t)
	p := servicetest.New(t, server)
	subscriber := natstest.Subscribe(t, server.Connect(), "berth.event.team-a.job.*")
	array := &events.ArrayAccepted{Indices: events.IndicesFrom(0, members-1)}
	array.ID, array.Array = "aaaaaaaaaaaaaaaa", "aaaaaaaaaaaaaaaa"
	array.Spec = jobspec.Normalize(events.JobSpec{Array: &events.ArrayMember{Range: "0-19999"}})
	array.Tag = "sweep"
	last := events.MemberID(array.ID, members-1)
	p.Write("others", events.Event{Team: "team-a", Subject: array.ID, Data: array}, events.Event{Team: "team-a", Subject: last, Data: &events.JobWaiting{}})
	p.Run(publisher.Run)
	accepted := map[string]bool{}
	for range members + 1 {
		fact := natstest.Next[events.Event](t, subscriber)
		if isAcceptance := fact.Type() == events.TypeJobAccepted; isAcceptance == accepted[fact.Subject] {
			t.Fatalf("got %s about %s after %d acceptances", fact.Type(), fact.Subject, len(accepted))
		}
		accepted[fact.Subject] = true
	}
	p.Await("array.published", func(st *state.State) bool { return len(st.Unpublished()) == 0 })
}

func TestALogOfTheFirstReleaseTakesRecordsOnceItsServicesAreReplaced(t *testing.T) {
	server := natstest.Start(t)
	conn := server.Connect()
	natstest.Open(t, conn).Close()
	js, err := jetstream.New(conn)
	natstest.Must(t, err)
	stream, err := js.Stream(t.Context(), streams.Log)
	natstest.Must(t, err)
	config := stream.CachedInfo().Config
	config.RePublish = &jetstream.RePublish{Source: "berth.log.*.>", Destination: "berth.event.>"}
	_, err = js.UpdateStream(t.Context(), config)
	natstest.Must(t, err)
	old, err := eventlog.OpenConditional(t.Context(), conn, "matcher")
	natstest.Must(t, err)
	started := &events.ServiceStarted{Service: "matcher", Instance: "old", Format: 1}
	natstest.Must(t, old.Append(t.Context(), []events.Event{{Team: events.FleetTeam, Subject: "matcher", Data: started}}))

	p := servicetest.New(t, server)
	subscriber := natstest.Subscribe(t, conn, "berth.event.team-a.>")
	p.Run(publisher.Run)
	p.Write("intake", jobs("single", 5)...)
	expect(t, subscriber, jobs("single", 5))
	if p.Log.TakesRecords() || p.Log.LastMessage() != p.Log.Sequence() {
		t.Fatalf("beside the first release's matcher, %d facts are in %d messages", p.Log.Sequence(), p.Log.LastMessage())
	}

	p.Write("matcher", jobs("replaced", 1)...)
	natstest.Eventually(t, "the migration", p.Log.TakesRecords)
	subscriber = natstest.Subscribe(t, conn, "berth.event.team-a.job.record-4")
	p.Write("intake", jobs("record", 5)...)
	expect(t, subscriber, jobs("record", 5)[4:])
	reopened := servicetest.New(t, server)
	raised := 0
	for _, fact := range reopened.Facts("") {
		if fact.Type() == events.TypeFormatRaised {
			raised++
		}
	}
	if _, err := stream.GetLastMsgForSubject(t.Context(), "berth.log.intake.facts"); err != nil || raised != 1 || len(reopened.Facts("record-4")) != 1 {
		t.Errorf("the level was raised %d times, and the look for a record gave %v", raised, err)
	}
}
