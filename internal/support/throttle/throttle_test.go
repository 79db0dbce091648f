package throttle

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestEachUserHasARateOfTheirOwn(t *testing.T) {
	var rates Rates
	now := time.Unix(0, 0)
	allowed := func(user string) (count int) {
		for range 100 {
			if rates.Allow(user, 10, time.Second, now) {
				count++
			}
		}
		return count
	}
	got := []int{allowed("a"), allowed("a"), allowed("b")}
	now = now.Add(time.Second / 2)
	got = append(got, allowed("a"))
	if !slices.Equal(got, []int{10, 0, 10, 5}) {
		t.Errorf("got %v", got)
	}
	for i := range 3 * sweepAbove {
		now = now.Add(time.Millisecond)
		rates.Allow(fmt.Sprint(i), 10, time.Second, now)
	}
	if len(rates.buckets) > sweepAbove+1 {
		t.Errorf("%d idle users are remembered", len(rates.buckets))
	}
}

func TestUsersTakeTurnsAndEachHasABound(t *testing.T) {
	q := NewQueue[string](3, 100)
	var refused, taken []string
	for _, item := range []string{"a1", "a2", "a3", "a4", "b1", "c1", "b2"} {
		if !q.Put(item[:1], item, 1) {
			refused = append(refused, item)
		}
	}
	if q.Put("c", "c2", 100) || !slices.Equal(refused, []string{"a4"}) {
		t.Errorf("refused %v, want a4 for its count and c2 for its size", refused)
	}
	for range 6 {
		item, _ := q.Next(t.Context())
		taken = append(taken, item)
	}
	if want := []string{"a1", "b1", "c1", "a2", "b2", "a3"}; !slices.Equal(taken, want) || len(q.byUser) > 0 {
		t.Errorf("got %v, want %v and no line left", taken, want)
	}
}

func TestOneUsersCallsLeaveAnothersDeskFree(t *testing.T) {
	var calls Calls
	first, second := calls.Open("a", 2, 1), calls.Open("a", 2, 1)
	if calls.Open("a", 2, 1) != nil {
		t.Error("a third call is open")
	}
	first.beginTurn()
	other := calls.Open("b", 2, 1)
	other.beginTurn()
	other.endTurn()
	first.endTurn()
	second.beginTurn()
	second.endTurn()
	for _, call := range []*Call{first, second, other} {
		call.Close()
	}
	if len(calls.byUser) > 0 {
		t.Errorf("%d calls are left", len(calls.byUser))
	}
}
