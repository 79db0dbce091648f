// Package gcpace sets how much a process may allocate between two garbage collections.
package gcpace

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// The headroom is as much as the process holds, but at least one of these.
const (
	// Services is for a process with the log. With less, collections would take a sixth of a burst of jobs.
	Services = 64 << 20
	// Transfers is for one that holds little and passes much on. With less, it would keep giving its pages back.
	Transfers = 12 << 20
)

// With more than ampleHeadroom, a long queue would take twice its size. From there on it takes a third more.
const ampleHeadroom = 160 << 20

var (
	leastHeadroom atomic.Uint64
	start         = sync.OnceFunc(func() { pace(struct{}{}) })
)

// Start sets the pace for the rest of the process's life, unless GOGC does. The largest headroom counts.
func Start(getenv func(string) string, least uint64) {
	if getenv("GOGC") == "" {
		leastHeadroom.Store(max(least, leastHeadroom.Load()))
		start()
	}
}

// Loading allows more until done is called. What a process loads stays, so a collection then finds little.
func Loading() (done func()) {
	const loadingHeadroom = 512 << 20
	usual := leastHeadroom.Load()
	if usual == 0 { // GOGC sets the pace
		return func() {}
	}
	leastHeadroom.Store(loadingHeadroom)
	setPercent()
	return func() {
		leastHeadroom.Store(usual)
		setPercent()
	}
}

// pace runs again after each collection.
func pace(struct{}) {
	setPercent()
	runtime.AddCleanup(new([64]byte), pace, struct{}{})
}

func setPercent() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	const leastHeap = 4 << 20 // the runtime reckons with this much
	held := max(leastHeap, live[0].Value.Uint64())
	headroom := max(leastHeadroom.Load(), min(held, ampleHeadroom), held/3)
	debug.SetGCPercent(int(100 * headroom / held))
}
