// Package gcpace sets how much a process with services may allocate between two garbage collections.
package gcpace

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// The headroom is as much as the process holds, within these bounds. With less than the first, a burst of jobs
// would spend a sixth of its time on collections. With more than the second, a long queue would take twice its
// size; from there on it takes a third more.
const (
	leastHeadroom = 64 << 20
	ampleHeadroom = 160 << 20
)

// Start overrides GOGC for the rest of the process's life.
var Start = sync.OnceFunc(func() { pace(struct{}{}) })

// pace runs again after each collection.
func pace(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	const leastHeap = 4 << 20 // the runtime reckons with this much
	held := max(leastHeap, live[0].Value.Uint64())
	headroom := max(leastHeadroom, min(held, ampleHeadroom), held/3)
	debug.SetGCPercent(int(100 * headroom / held))
	runtime.AddCleanup(new([64]byte), pace, struct{}{})
}
