package lease

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now is the time since the host booted. It is the same in every process, cannot be set, and counts a suspension.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every Linux that Go runs on has that clock
	return time.Duration(now.Nano())
}
