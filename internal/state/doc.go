// Package state is the fold: facts in, state out. Every service, query and replay uses this one
// copy of it. It does no I/O and reads no clock. Read job.go and site.go for the main types, and
// then State.Apply in apply.go.
//
//	apply.go, lifecycle.go, attempt.go    what each fact does to a job
//	queue.go, class.go, shape.go          the queued jobs, in equivalence classes
//	dependencies.go                       jobs that run after others
//	array.go, members.go, pick.go         arrays, whose unplaced members are blocks of indices
//	site.go, fleet.go, offer.go           nodes and offers
//	reservation.go, calendar.go           reservations
//	maintenance.go                        maintenance windows
//	team.go, ledger.go                    fair share, and the usage ledger
//	jobledger.go, measured.go, budget.go  use by job, idle GPUs, and what teams have paid
//	entry.go, find.go, names.go           finding jobs; numbers.go has their numbers
//	archive.go, history.go, expire.go     finished jobs; summary.go has what outlasts their details
//	entrytable.go, entryindex.go          how entries are stored in a snapshot, and indexed
//	snapshot.go, load.go, format.go       the stored forms
package state
