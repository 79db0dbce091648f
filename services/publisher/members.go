package publisher

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth/berth/pkg/events"
)

const (
	// bytesPerSecond is a pace that a subscriber in any language can keep up with. NATS cuts off one that cannot.
	bytesPerSecond = 16 << 20
	// turnBytes keeps a large array from delaying a small one.
	turnBytes = 32 << 10
)

// members sends the facts of arrays' members, which the log does not store.
type members struct {
	send                  func(fact *events.Event, data []byte) error
	pace                  *rate.Limiter
	byArray, byAcceptance map[string][]*pending
}

// pending is a stored fact, and the members for which it has yet to be sent.
type pending struct {
	fact events.Event
	left events.Indices
}

func newMembers(send func(*events.Event, []byte) error) *members {
	return &members{
		send:         send,
		pace:         rate.NewLimiter(bytesPerSecond, bytesPerSecond/4),
		byArray:      map[string][]*pending{},
		byAcceptance: map[string][]*pending{},
	}
}

// queue takes a fact, if it stands for those of some members.
func (m *members) queue(fact *events.Event) {
	if len(fact.Members()) == 0 {
		return
	}
	next := &pending{*fact, slices.Clone(fact.Members())}
	m.byArray[fact.Subject] = append(m.byArray[fact.Subject], next)
	m.byAcceptance[fact.AcceptanceID()] = append(m.byAcceptance[fact.AcceptanceID()], next)
}

// sendAheadOf sends at once what is pending for the member that a stored fact is about.
func (m *members) sendAheadOf(fact *events.Event) error {
	accepted, index, isMember := events.SplitMemberID(fact.Subject)
	for _, next := range m.byAcceptance[accepted] {
		if !isMember || !next.left.Has(index) {
			continue
		}
		if _, err := m.sendOne(next, index); err != nil {
			return err
		}
	}
	return nil
}

// takeTurns sends some more of each array, as far as the pace allows. It returns the facts that record its
// progress, and when to call it again.
func (m *members) takeTurns() (done []events.Event, wake time.Time, err error) {
	for array, queue := range m.byArray {
		if m.pace.Tokens() <= 0 {
			return done, time.Now().Add(turnBytes * time.Second / bytesPerSecond), nil
		}
		next, sent := queue[0], 0
		for sent < turnBytes && len(next.left) > 0 {
			size, err := m.sendOne(next, next.left.First())
			if err != nil {
				return nil, wake, err
			}
			sent += size
		}
		m.pace.ReserveN(time.Now(), min(sent, m.pace.Burst()))
		if len(next.left) == 0 {
			dropFirst(m.byArray, array)
			dropFirst(m.byAcceptance, next.fact.AcceptanceID())
			done = append(done, events.Event{
				Team:        next.fact.Team,
				Subject:     array,
				CausationID: next.fact.ID,
				TraceParent: next.fact.TraceParent,
				Data:        &events.ArrayPublished{Fact: next.fact.ID},
			})
		}
	}
	if len(m.byArray) > 0 {
		wake = time.Now()
	}
	return done, wake, nil
}

func dropFirst(queues map[string][]*pending, key string) {
	if queues[key] = queues[key][1:]; len(queues[key]) == 0 {
		delete(queues, key)
	}
}

// sendOne publishes the fact for one member, and returns its size.
func (m *members) sendOne(from *pending, index int) (int, error) {
	fact := from.fact.ForMember(index)
	fact.Sequence = 0 // as with a stored fact, only tails have that
	data, err := fact.MarshalJSON()
	if err != nil {
		return 0, err
	}
	from.left.Remove(events.IndicesFrom(index, index))
	return len(data), m.send(&fact, data)
}
