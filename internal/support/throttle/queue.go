package throttle

import (
	"context"
	"sync"
)

// Queue gives its users turns, so an item waits for one of each other user's, however many
// those have. Each user's items keep their order.
type Queue[Item any] struct {
	maxItems, maxBytes int

	mu     sync.Mutex
	byUser map[string]*userQueue[Item]
	turns  []string
	filled chan struct{}
}

type userQueue[Item any] struct {
	items []sized[Item]
	bytes int
}

type sized[Item any] struct {
	item  Item
	bytes int
}

// NewQueue returns a queue that holds so much for each user.
func NewQueue[Item any](maxItems, maxBytes int) *Queue[Item] {
	return &Queue[Item]{
		maxItems: maxItems,
		maxBytes: maxBytes,
		byUser:   map[string]*userQueue[Item]{},
		filled:   make(chan struct{}, 1),
	}
}

// Put adds an item, unless its user has too much waiting.
func (q *Queue[Item]) Put(user string, item Item, bytes int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.byUser[user]
	if waiting == nil {
		waiting = &userQueue[Item]{}
		q.byUser[user], q.turns = waiting, append(q.turns, user)
	} else if len(waiting.items) >= q.maxItems || waiting.bytes+bytes > q.maxBytes {
		return false
	}
	waiting.items = append(waiting.items, sized[Item]{item, bytes})
	waiting.bytes = waiting.bytes + bytes
	select {
	case q.filled <- struct{}{}:
	default:
	}
	return true
}

// Next waits for an item, and is false once ctx has ended. It is for one goroutine.
func (q *Queue[Item]) Next(ctx context.Context) (item Item, ok bool) {
	for ctx.Err() == nil {
		item, ok = q.take()
		if ok {
			break
		}
		select {
		case <-q.filled:
		case <-ctx.Done():
		}
	}
	return item, ok
}

func (q *Queue[Item]) take() (item Item, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.turns) == 0 {
		return item, false
	}
	user := q.turns[0]
	waiting := q.byUser[user]
	first := waiting.items[0]
	waiting.items[0] = sized[Item]{} // the array outlives it
	waiting.items = waiting.items[1:]
	waiting.bytes = waiting.bytes - first.bytes
	q.turns = q.turns[1:]
	if len(waiting.items) == 0 {
		delete(q.byUser, user)
	} else {
		q.turns = append(q.turns, user)
	}
	return first.item, true
}
