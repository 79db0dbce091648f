package service_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// heldTerm is a term that the test holds. It lasts until its context ends or it is sent an error.
type heldTerm struct {
	*service.Term
	ended <-chan struct{}
	fail  chan error
}

func lead(p *servicetest.Process) (heldTerms chan heldTerm, stop func()) {
	heldTerms = make(chan heldTerm, 10)
	return heldTerms, p.Run(func(ctx context.Context, env service.Env) error {
		return env.Lead(ctx, "matcher", func(ctx context.Context, term *service.Term) error {
			s := heldTerm{term, ctx.Done(), make(chan error, 1)}
			heldTerms <- s
			env.Ready()
			select {
			case err := <-s.fail:
				return err
			case <-ctx.Done():
				return nil
			}
		})
	})
}

func about(job string, data any) events.Event {
	return events.Event{Team: "team-a", Subject: job, Data: data}
}

func accept(job string) events.Event { return about(job, &events.JobAccepted{ID: job}) }

func TestStandbyTakesOverWhenTheActiveInstanceStops(t *testing.T) {
	server := natstest.Start(t)
	firstSpells, stopFirst := lead(servicetest.New(t, server))
	first := natstest.Receive(t, firstSpells)
	secondSpells, _ := lead(servicetest.New(t, server))
	natstest.Must(t, first.Commit(t.Context(), []events.Event{accept("job")}))
	if len(secondSpells) > 0 {
		t.Fatal("two instances are at work")
	}
	stopFirst()

	second := natstest.Receive(t, secondSpells)
	natstest.Must(t, second.Read(func(st *state.State) {
		if st.Job("job") == nil || second.Takeover <= first.Takeover {
			t.Errorf("term %d follows term %d, and sees the job %v", second.Takeover, first.Takeover, st.Job("job"))
		}
	}))
}

func TestTermEndsWhenARivalHasWritten(t *testing.T) {
	p := servicetest.New(t, natstest.Start(t))
	heldTerms, _ := lead(p)
	old := natstest.Receive(t, heldTerms)

	// What an instance writes once it has found this one stalled.
	data, err := events.Event{ID: "takeover", Source: state.Source("matcher"), Data: &events.ServiceStarted{Instance: "rival"}}.MarshalJSON()
	natstest.Must(t, err)
	natstest.Must(t, p.Conn.Publish("berth.log.matcher.fleet.service.matcher", data))
	natstest.Receive(t, old.ended)
	if err := old.Read(func(*state.State) { t.Error("a term that is over may still decide") }); !errors.Is(err, eventlog.ErrDeposed) {
		t.Errorf("reading gave %v, want %v", err, eventlog.ErrDeposed)
	}
	if err := old.Commit(t.Context(), []events.Event{accept("late")}); !errors.Is(err, eventlog.ErrDeposed) {
		t.Errorf("writing gave %v, want %v", err, eventlog.ErrDeposed)
	}
	// The rival does not answer, so this instance takes over again.
	natstest.Must(t, natstest.Receive(t, heldTerms).Commit(t.Context(), []events.Event{accept("job")}))
}

func TestWorkStartsAfreshAfterAFailureAndANATSRestart(t *testing.T) {
	server := natstest.Start(t)
	p := servicetest.New(t, server)
	heldTerms, _ := lead(p)
	first := natstest.Receive(t, heldTerms)
	natstest.Must(t, first.Commit(t.Context(), []events.Event{accept("before")}))
	first.fail <- errors.New("a write failed")
	server.Restart()
	for {
		next := natstest.Receive(t, heldTerms)
		err := next.Commit(natstest.Context(t), []events.Event{accept("after")})
		if err == nil {
			break
		}
		next.fail <- err
	}
	p.Await("both jobs", func(st *state.State) bool { return len(st.Queue()) == 2 })
}

func TestServiceStopsWhenTheLogCannotBeRead(t *testing.T) {
	p := servicetest.New(t, natstest.Start(t))
	err := p.Lead(natstest.Context(t), "matcher", func(ctx context.Context, term *service.Term) error {
		return term.Commit(ctx, []events.Event{{Team: events.FleetTeam, Data: &events.FormatRaised{Format: state.Format + 1}}})
	})
	if err == nil || !strings.Contains(err.Error(), "upgrade berth") {
		t.Errorf("got %v, want to be told to upgrade", err)
	}
}

func TestFactsOfAJobFormOneChainAcrossServices(t *testing.T) {
	const (
		submitter = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		canceller = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	)
	server, recorder := natstest.Start(t), tracetest.NewSpanRecorder()
	write := func(name string, facts ...events.Event) {
		p := servicetest.New(t, server)
		p.Tracer = sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("test")
		p.Write(name, facts...)
	}
	traced, cancel := accept("a"), about("a", &events.JobCancelling{By: "user-a"})
	traced.CausationID, traced.TraceParent = "submit", submitter
	cancel.CausationID, cancel.TraceParent = "cancel", canceller
	waiting := &events.JobWaiting{Reason: events.Reason{Code: events.CodeBusy}}
	write("intake", traced, accept("b"))
	write("matcher", about("b", waiting), about("a", waiting))
	write("intake", cancel, about("b", &events.JobCancelling{By: "user-a"}), about("a", &events.JobFinished{}))

	spans := map[string]sdk.ReadOnlySpan{}
	for _, span := range recorder.Ended() {
		spans[fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID())] = span
	}
	reader := servicetest.New(t, server)
	facts := reader.Facts("a")
	if len(facts) != 4 {
		t.Fatalf("the job has %d facts, want 4", len(facts))
	}
	parent := submitter
	for i, cause := range []string{"submit", facts[0].ID, "cancel", facts[2].ID} {
		fact := facts[i]
		span := spans[fact.TraceParent]
		if span == nil || span.Name() != fact.Type() {
			t.Fatalf("%s carries %q, which is not its span", fact.Type(), fact.TraceParent)
		}
		if got := fmt.Sprintf("00-%s-%s-01", span.Parent().TraceID(), span.Parent().SpanID()); got != parent || fact.CausationID != cause {
			t.Errorf("%s has the parent %s and the cause %s, want %s and %s", fact.Type(), got, fact.CausationID, parent, cause)
		}
		parent = fact.TraceParent
	}
	if links := spans[facts[2].TraceParent].Links(); len(links) != 1 || !strings.Contains(canceller, links[0].SpanContext.SpanID().String()) {
		t.Errorf("the cancellation links to %+v, want its request", links)
	}
	other := reader.Facts("b")
	root, last := spans[other[0].TraceParent], spans[other[2].TraceParent]
	if root.Parent().IsValid() || last.SpanContext().TraceID() != root.SpanContext().TraceID() {
		t.Errorf("a job that came with no trace has the spans %s to %s, want one trace of its own", other[0].TraceParent, other[2].TraceParent)
	}
}

type admins struct{ service.Users }

func (admins) Admits(_, user string) bool  { return user != "removed" }
func (admins) IsAdmin(_, user string) bool { return user == "user-a" }

func TestCallerComesFromTheSubject(t *testing.T) {
	for subject, want := range map[string]state.Caller{
		"berth.request.team-a.user-a":    {Team: "team-a", User: "user-a", Admin: true},
		"berth.query.team-b.user-b.jobs": {Team: "team-b", User: "user-b"},
		"berth.request.fleet.user-a":     {},
		"berth.request.team-a.USER":      {},
		"berth.request.team-a.removed":   {},
		"berth.request.team-a":           {},
	} {
		if got, known := service.CallerOf(admins{}, subject); got != want || known != (want.User != "") {
			t.Errorf("%s: got %+v and %t, want %+v", subject, got, known, want)
		}
	}
}
