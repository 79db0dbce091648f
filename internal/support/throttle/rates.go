// Package throttle keeps one user from crowding out the others.
//
// Read rates.go first.
package throttle

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// sweepAbove is how many users are remembered before those who have been idle are forgotten.
const sweepAbove = 10_000

// Rates counts each user's calls against a limit. The zero value is ready.
type Rates struct {
	mu      sync.Mutex
	buckets map[string]*rate.Limiter
	kept    int // by the last sweep
}

// Allow counts a call, unless the user is past so many in a period. A whole period's may come at once.
func (r *Rates) Allow(user string, calls int, period time.Duration, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	bucket := r.buckets[user]
	if bucket == nil || bucket.Burst() != calls {
		r.sweep(now)
		bucket = rate.NewLimiter(rate.Limit(float64(calls)/period.Seconds()), calls)
		r.buckets[user] = bucket
	}
	return bucket.AllowN(now, 1)
}

func (r *Rates) sweep(now time.Time) {
	if r.buckets == nil {
		r.buckets = map[string]*rate.Limiter{}
	}
	if len(r.buckets) <= max(sweepAbove, 2*r.kept) {
		return
	}
	for user, bucket := range r.buckets {
		if bucket.TokensAt(now) >= float64(bucket.Burst()) {
			delete(r.buckets, user)
		}
	}
	r.kept = len(r.buckets)
}
