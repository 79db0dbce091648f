package scheduler

// Exhaustive returns a matcher that judges every site, with no index, estimate or precedent.
func Exhaustive() *Scheduler { return &Scheduler{exhaustive: true} }
