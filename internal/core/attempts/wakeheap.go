package attempts

import (
	"container/heap"
	"time"
)

// wakeHeap is a heap of the attempts that must be looked at by some time, the soonest first.
type wakeHeap []*Tracked

// set changes when an attempt is due. The zero time means never.
func (w *wakeHeap) set(a *Tracked, wake time.Time) {
	if !a.wake.IsZero() {
		heap.Remove(w, a.wakeIndex)
	}
	a.wake = wake
	if !wake.IsZero() {
		heap.Push(w, a)
	}
}

func (w *wakeHeap) Len() int           { return len(*w) }
func (w *wakeHeap) Less(i, j int) bool { return (*w)[i].wake.Before((*w)[j].wake) }

func (w *wakeHeap) Swap(i, j int) {
	all := *w
	all[i], all[j] = all[j], all[i]
	all[i].wakeIndex = i
	all[j].wakeIndex = j
}

func (w *wakeHeap) Push(item any) {
	a := item.(*Tracked)
	a.wakeIndex = len(*w)
	*w = append(*w, a)
}

func (w *wakeHeap) Pop() any {
	last := len(*w) - 1
	a := (*w)[last]
	(*w)[last] = nil
	*w = (*w)[:last]
	return a
}
