package backend

import (
	"container/heap"
	"time"
)

// wakes is a heap of the attempts that must be looked at by some time, the soonest first.
type wakes []*Followed

// set takes the zero time for never.
func (w *wakes) set(f *Followed, wake time.Time) {
	if !f.wake.IsZero() {
		heap.Remove(w, f.wakeIndex)
	}
	f.wake = wake
	if !wake.IsZero() {
		heap.Push(w, f)
	}
}

func (w *wakes) Len() int           { return len(*w) }
func (w *wakes) Less(i, j int) bool { return (*w)[i].wake.Before((*w)[j].wake) }

func (w *wakes) Swap(i, j int) {
	all := *w
	all[i], all[j] = all[j], all[i]
	all[i].wakeIndex, all[j].wakeIndex = i, j
}

func (w *wakes) Push(item any) {
	f := item.(*Followed)
	f.wakeIndex, *w = len(*w), append(*w, f)
}

func (w *wakes) Pop() any {
	last := len(*w) - 1
	f := (*w)[last]
	(*w)[last], *w = nil, (*w)[:last]
	return f
}
