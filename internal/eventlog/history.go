package eventlog

import (
	"context"
	"time"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// History reads a page of the facts after a sequence, up to head. It returns the sequence after which the next
// page starts.
func (l *Log) History(ctx context.Context, after, head uint64) (facts []events.Event, next uint64, err error) {
	var page page
	err = l.scan(ctx, after, min(head, after+streams.PageMessages), func(fact Fact) error {
		if page.add(fact); page.isFull() {
			return streams.ErrStop
		}
		return nil
	})
	if err != nil {
		return nil, after, err
	}
	return page.facts, after + uint64(len(page.facts)), nil
}

// page is facts for one answer. An array's fact counts as those of its members.
type page struct {
	facts          []events.Event
	members, bytes int
}

func (p *page) add(fact Fact) {
	p.facts = append(p.facts, fact.Event)
	p.members += fact.Members().Len()
	p.bytes += len(fact.JSON)
}

func (p *page) isFull() bool {
	return p.members >= streams.PageMessages || p.bytes >= streams.PageBytes
}

// Oldest returns the sequence just before the oldest fact that is kept.
func (l *Log) Oldest(ctx context.Context) (sequence uint64, _ error) {
	stored, err := l.stored(ctx)
	l.Read(func(st *state.State) { sequence = st.LastFactOf(max(1, stored.FirstSeq) - 1) })
	return sequence, err
}

// Before returns the sequence of the newest fact from before a time, of those after one sequence and up to
// another. Writers' clocks differ, so the border is only as sharp as they agree.
func (l *Log) Before(ctx context.Context, at time.Time, after, upTo uint64) (uint64, error) {
	facts := picker{log: l}
	for after < upTo {
		middle := after + (upTo-after+1)/2
		fact, err := facts.pick(ctx, middle)
		if err != nil {
			return 0, err
		}
		if fact.Time.Before(at) {
			after = middle
		} else {
			upTo = middle - 1
		}
	}
	return after, nil
}
