package matcher

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/berth/berth/pkg/events"
)

const (
	// bytesPerSecond is a pace that a subscriber in any language can keep up with. NATS cuts off one that cannot.
	bytesPerSecond = 16 << 20
	// turnBytes keeps a large array from delaying a small one.
	turnBytes = 32 << 10
)

// publisher sends plain subscribers the facts of arrays' members, which the log does not store. The matcher
// runs it, because it writes the first stored fact about a member, which must come after those.
type publisher struct {
	conn *nats.Conn
	// work receives when there is something to send, and news when there is something to record.
	work, news chan struct{}

	mu      sync.Mutex
	queued  uint64 // the sequence up to which facts have been queued
	pending map[string][]*pending
	done    []events.Event
}

// pending is a stored fact, and the members for which it has yet to be sent.
type pending struct {
	fact events.Event
	left events.Indices
}

func newPublisher(conn *nats.Conn) *publisher {
	return &publisher{
		conn:    conn,
		work:    make(chan struct{}, 1),
		news:    make(chan struct{}, 1),
		pending: map[string][]*pending{},
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// prepare must be called before some facts are written. It queues what the state has as unpublished, and
// sends at once what is pending for the members that the facts are about. It returns the facts that
// record its progress so far.
func (p *publisher) prepare(
	facts []events.Event, unpublished map[string][]events.Event, sequence uint64,
) ([]events.Event, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for array, stored := range unpublished {
		for _, fact := range stored {
			if fact.Sequence > p.queued {
				p.pending[array] = append(p.pending[array], &pending{fact, slices.Clone(fact.Members())})
				signal(p.work)
			}
		}
	}
	p.queued = sequence
	if err := p.sendAheadOf(facts); err != nil {
		return nil, err
	}
	done := p.done
	p.done = nil
	return done, nil
}

func (p *publisher) sendAheadOf(facts []events.Event) error {
	if len(p.pending) == 0 {
		return nil
	}
	byAcceptance := map[string][]*pending{}
	for _, queue := range p.pending {
		for _, next := range queue {
			byAcceptance[next.fact.AcceptanceID()] = append(byAcceptance[next.fact.AcceptanceID()], next)
		}
	}
	for _, fact := range facts {
		accepted, index, isMember := events.SplitMemberID(fact.Subject)
		for _, next := range byAcceptance[accepted] {
			if !isMember || !next.left.Has(index) {
				continue
			}
			if _, err := p.send(next, index); err != nil {
				return err
			}
		}
	}
	return nil
}

// run sends the rest, taking the arrays in turn, until ctx ends.
func (p *publisher) run(ctx context.Context) error {
	pace := rate.NewLimiter(bytesPerSecond, bytesPerSecond/4)
	for {
		p.mu.Lock()
		arrays := slices.Collect(maps.Keys(p.pending))
		p.mu.Unlock()
		for _, array := range arrays {
			bytes, err := p.takeTurn(array)
			if err == nil {
				err = pace.WaitN(ctx, min(bytes, pace.Burst()))
			}
			if err != nil {
				return err
			}
		}
		if len(arrays) > 0 {
			continue
		}
		select {
		case <-p.work:
		case <-ctx.Done():
			return nil
		}
	}
}

func (p *publisher) takeTurn(array string) (bytes int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := p.pending[array][0]
	for bytes < turnBytes && len(next.left) > 0 && err == nil {
		var size int
		size, err = p.send(next, next.left.First())
		bytes += size
	}
	if err != nil || len(next.left) > 0 {
		return bytes, err
	}
	p.pending[array] = p.pending[array][1:]
	if len(p.pending[array]) == 0 {
		delete(p.pending, array)
	}
	p.done = append(p.done, events.Event{
		Team:        next.fact.Team,
		Subject:     array,
		CausationID: next.fact.ID,
		TraceParent: next.fact.TraceParent,
		Data:        &events.ArrayPublished{Fact: next.fact.ID},
	})
	signal(p.news)
	return bytes, nil
}

// send publishes the fact for one member, and returns its size.
func (p *publisher) send(from *pending, index int) (int, error) {
	fact := from.fact.ForMember(index)
	fact.Sequence = 0 // as with a stored fact, only tails have that
	data, err := fact.MarshalJSON()
	if err != nil {
		return 0, err
	}
	from.left.Remove(events.IndicesFrom(index, index))
	subject := events.FactSubject(fact.Team, events.NounJob, fact.Subject)
	return len(data), p.conn.PublishMsg(&nats.Msg{
		Subject: subject,
		Header:  nats.Header{"Content-Type": {events.ContentType}},
		Data:    data,
	})
}
