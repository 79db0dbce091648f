package publisher_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/service"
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

func awaitMark(t *testing.T, p *servicetest.Process) {
	t.Helper()
	natstest.Eventually(t, "the mark", func() bool {
		natstest.Must(t, p.Log.CatchUp(t.Context()))
		marked, err := p.Log.Published(t.Context())
		return err == nil && marked == p.Log.Sequence()
	})
}

func TestAReconnectionWhileAllIsMarkedRepeatsNothing(t *testing.T) {
	server := natstest.Start(t)
	writer, p := servicetest.New(t, server), servicetest.New(t, server)
	subscriber := natstest.Subscribe(t, server.Connect(), "berth.event.team-a.>")
	p.Run(publisher.Run)
	awaitMark(t, writer)
	time.Sleep(100 * time.Millisecond) // for the mark's acknowledgement
	server.Hold(p.Conn)()
	for _, prefix := range []string{"first", "second"} {
		writer.Write("intake", jobs(prefix, 3)...)
		expect(t, subscriber, jobs(prefix, 3))
		awaitMark(t, writer)
	}
}

func TestAPausedPublisherDoesNotSetItsSuccessorsMarkBack(t *testing.T) {
	server := natstest.Start(t)
	paused, next := servicetest.New(t, server), servicetest.New(t, server)
	resume, stoodDown := make(chan struct{}), make(chan error, 1)
	paused.Run(func(ctx context.Context, env service.Env) error {
		ready := env.Ready
		env.Ready = sync.OnceFunc(func() { // it has sent its takeover, and has yet to mark that
			held := make(chan struct{})
			go env.Log.Read(func(*state.State) {
				close(held)
				<-resume
				time.Sleep(200 * time.Millisecond) // a timer fires sooner than the fold catches up
			})
			<-held
			ready()
			<-resume
		})
		env.Failed = func(err error) { stoodDown <- err }
		return publisher.Run(ctx, env)
	})
	usurper, err := eventlog.OpenConditional(t.Context(), next.Conn, "publisher")
	natstest.Must(t, err)
	started := &events.ServiceStarted{Service: "publisher", Instance: "gone", Format: state.Format}
	takeover := events.Event{Team: events.FleetTeam, Subject: "publisher", Data: started}
	natstest.Must(t, usurper.Append(t.Context(), []events.Event{takeover}))
	next.Run(publisher.Run)
	next.Write("intake", jobs("meanwhile", 3)...)
	awaitMark(t, next)
	time.Sleep(2200 * time.Millisecond) // long enough to count as a pause
	close(resume)
	_ = natstest.Receive(t, stoodDown)
	if marked, err := next.Log.Published(t.Context()); err != nil || marked != next.Log.Sequence() {
		t.Errorf("the mark is at fact %d of %d: %v", marked, next.Log.Sequence(), err)
	}
}
