package lease_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/agent/lease"
)

func TestALeaseEndsOnTimeAndOnlyAReportBeginsAnother(t *testing.T) {
	const s = time.Second
	var l lease.Lease
	expect := func(what string, began, until time.Duration) {
		t.Helper()
		if l.Began != began || l.Until != until {
			t.Fatalf("after %s, the lease is from %s to %s, want %s to %s", what, l.Began, l.Until, began, until)
		}
	}
	grant := lease.Grant{Term: 100 * s, Log: "log", Sequence: 7}
	l.Confirm(grant, 1*s, 5*s)
	expect("a slow answer", 5*s, 101*s)
	l.Confirm(lease.Grant{Term: 100 * s, Age: 90 * s, Log: "log"}, 50*s, 50*s)
	expect("a probe that may have been replaced", 5*s, 101*s)
	l.Extend(60*s, 62*s)
	expect("evidence", 5*s, 160*s)
	l.Extend(159*s, 160*s)
	expect("late evidence", 5*s, 160*s)
	l.Confirm(lease.Grant{Term: 100 * s, Log: "log"}, 170*s, 170*s)
	expect("an answer while the node may be lost", 5*s, 160*s)

	supervisors := l
	grant.Sequence = 20
	l.Confirm(grant, 171*s, 171*s)
	expect("a report", 171*s, 271*s)
	supervisors.Follow(l)
	if supervisors.Holds(171 * s) {
		t.Error("a task has thawed without the launcher's word")
	}
	if l.Admits("log", 19) || l.Admits("other", 20) || !l.Admits("log", 20) {
		t.Error("only an order from after the report counts")
	}
	grant.Term = 10 * s
	l.Confirm(grant, 172*s, 172*s)
	expect("a shorter timeout", 171*s, 182*s)
	l.Confirm(lease.Grant{}, 200*s, 200*s)
	if !l.Holds(1000*time.Hour) || !l.Admits("log", 1) {
		t.Error("a probe of the first release has left a lease that can lapse")
	}
}
