package simulation_test

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

var epoch = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// world is one run. Everything in it happens on one goroutine, in an order that the seed fixes.
type world struct {
	*rand.Rand
	elapsed   time.Duration
	agenda    agenda
	scheduled int

	mix       mix
	faulty    bool
	archiving bool
	outage    bool // every service is stopped, and every task has work for as long
	unleased  bool // for the test that the checker can fail
	log       *factLog
	instances []*instance
	agents    []*agent
	users     *users
	checker   *checker

	counts map[string]int
	trace  io.Writer
}

func (w *world) now() time.Time { return epoch.Add(w.elapsed) }

type appointment struct {
	at    time.Duration
	order int
	do    func()
}

type agenda []*appointment

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || (a[i].at == a[j].at && a[i].order < a[j].order)
}
func (a *agenda) Push(next any) { *a = append(*a, next.(*appointment)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (w *world) after(delay time.Duration, do func()) {
	w.scheduled++
	heap.Push(&w.agenda, &appointment{w.elapsed + max(0, delay), w.scheduled, do})
}

// maxAppointments is far more than a run needs, and catches a core that keeps asking to be woken at once.
const maxAppointments = 1_000_000

func (w *world) pass(length time.Duration) {
	until := w.elapsed + length
	for len(w.agenda) > 0 && w.agenda[0].at <= until {
		if w.scheduled > maxAppointments {
			w.fail(spinning, "%d things have been scheduled", w.scheduled)
		}
		next := heap.Pop(&w.agenda).(*appointment)
		w.elapsed = next.at
		next.do()
	}
	w.elapsed = until
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)+1))
}

func (w *world) chance(probability float64) bool { return w.Float64() < probability }

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

// strikes decides whether a fault happens now, and counts it.
func (w *world) strikes(f fault) bool {
	if !w.faulty || !w.chance(w.mix.rates[f]) {
		return false
	}
	w.counts[faults[f].name]++
	return true
}

func (w *world) latency() time.Duration { return w.between(time.Millisecond, 20*time.Millisecond) }

// send carries a message over core NATS. Each copy takes its own time, so messages pass each other.
func (w *world) send(arrive func()) {
	if w.strikes(dropped) {
		return
	}
	if w.strikes(duplicated) {
		w.after(w.between(0, 8*time.Second), arrive)
	}
	delay := w.latency()
	if w.strikes(delayed) {
		delay = w.between(0, 4*time.Second)
	}
	w.after(delay, arrive)
}

func (w *world) tracef(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%9.3f %s\n", w.elapsed.Seconds(), fmt.Sprintf(format, args...))
	}
}
