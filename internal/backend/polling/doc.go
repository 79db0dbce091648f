// Package polling is the runner and the prober that the clouds' backends share. A cloud runs a whole attempt
// as one job of its own. It cannot be asked to create that job only once, and it has to be polled.
//
// Start with api.go, the interface that a cloud implements. runner.go has the polling loops, run.go takes one
// attempt through its life, and report.go works out how each task has ended. entry.go has the script that
// wraps a task's command, whose last line of output gives the exit code.
package polling
