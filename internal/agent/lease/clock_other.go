//go:build !linux

package lease

import "time"

// Now stands still on a system that runs no tasks.
func Now() time.Duration { return 0 }
