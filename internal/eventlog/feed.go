package eventlog

import (
	"slices"
	"sync"

	"github.com/berth/berth/pkg/events"
)

// Feed collects the facts that are folded after it is opened.
type Feed struct {
	log        *Log
	wake       chan struct{}
	keepsFacts bool
	keepsJSON  bool
	mu         sync.Mutex
	facts      []events.Event
	texts      [][]byte
}

// Feed opens a feed. The caller closes it.
func (l *Log) Feed() *Feed { return l.open(&Feed{keepsFacts: true}) }

// Watch opens a feed that wakes its reader but keeps no facts.
func (l *Log) Watch() *Feed { return l.open(&Feed{}) }

func (l *Log) open(feed *Feed) *Feed {
	feed.log = l
	feed.wake = make(chan struct{}, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.feeds[feed] = true
	return feed
}

// Wake receives when there may be facts to take.
func (f *Feed) Wake() <-chan struct{} { return f.wake }

// Take returns the facts since the last call. Within Read, that is all that the state reflects.
func (f *Feed) Take() []events.Event {
	facts, _ := f.take()
	return facts
}

func (f *Feed) take() (facts []events.Event, texts [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	facts, texts, f.facts, f.texts = f.facts, f.texts, nil, nil
	return facts, texts
}

// Close ends the feed.
func (f *Feed) Close() {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	delete(f.log.feeds, f)
}

func (f *Feed) add(facts []Fact) {
	if !f.keepsFacts {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.facts = slices.Grow(f.facts, len(facts))
	for i := range facts {
		f.facts = append(f.facts, facts[i].Event)
		if f.keepsJSON {
			f.texts = append(f.texts, facts[i].JSON)
		}
	}
}

func (f *Feed) notify() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}
