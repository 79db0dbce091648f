package sim

import (
	"cmp"
	"container/heap"
	"time"
)

type timer struct {
	at    time.Time
	order int
	fire  func()
}

// timers is a heap. Those for one moment fire in the order in which they were set.
type timers struct {
	due []timer
	set int
}

func (s *simulation) at(when time.Time, fire func()) {
	if when.Before(s.now) {
		when = s.now
	}
	s.timers.set++
	heap.Push(&s.timers, timer{when, s.timers.set, fire})
}

func (t *timers) Len() int { return len(t.due) }

func (t *timers) Swap(i, j int) { t.due[i], t.due[j] = t.due[j], t.due[i] }

func (t *timers) Push(x any) { t.due = append(t.due, x.(timer)) }

func (t *timers) Less(i, j int) bool {
	return cmp.Or(t.due[i].at.Compare(t.due[j].at), cmp.Compare(t.due[i].order, t.due[j].order)) < 0
}

func (t *timers) Pop() any {
	last := t.due[len(t.due)-1]
	t.due = t.due[:len(t.due)-1]
	return last
}
