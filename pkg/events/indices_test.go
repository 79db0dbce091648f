package events_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestIndicesAgreeWithAPlainSet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		const span = 40
		base := []int{0, math.MaxInt32 - span + 1}[random.IntN(2)]
		draw := func() (set events.Indices, has [span]bool) {
			density := random.Float64()
			for _, at := range random.Perm(span) {
				has[at] = random.Float64() < density
				if has[at] {
					set.Add(events.IndicesFrom(base+at, base+at))
				}
			}
			return set, has
		}
		a, inA := draw()
		b, inB := draw()
		expect := func(what string, got events.Indices, wanted func(a, b bool) bool) {
			var want []int
			for at := range span {
				if wanted(inA[at], inB[at]) {
					want = append(want, base+at)
				}
			}
			var again events.Indices
			if err := again.UnmarshalText([]byte(got.String())); err != nil || !slices.Equal(again, got) || !slices.Equal(slices.Collect(got.All()), want) {
				t.Fatalf("%s of %s and %s is %v, read again %v (%v), want %v", what, a, b, got, again, err, want)
			}
			for rank, index := range want {
				if !got.Has(index) || got.Rank(index) != rank || got.Slice(rank, 1).First() != index || got.Len() != len(want) {
					t.Fatalf("%d is not number %d of %s", index, rank, got)
				}
			}
		}
		added, removed := slices.Clone(a), slices.Clone(a)
		added.Add(b)
		removed.Remove(b)
		expect("the union", a.Union(b), func(a, b bool) bool { return a || b })
		expect("the sum", added, func(a, b bool) bool { return a || b })
		expect("the intersection", a.Intersect(b), func(a, b bool) bool { return a && b })
		expect("the difference", a.Minus(b), func(a, b bool) bool { return a && !b })
		expect("the rest", removed, func(a, b bool) bool { return a && !b })
	}
}

func FuzzIndices(f *testing.F) {
	for _, seed := range []string{"0-99", "1,4,7", "0-20:5", "2147483647", "3,3", "0-2147483647:2147483647", " 1 - 3 "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		indices, err := events.ParseIndices(text)
		if err != nil {
			return
		}
		again, err := events.ParseIndices(indices.String())
		if err != nil || !slices.Equal(again, indices) || indices.Len() < 1 || indices.Len() > events.MaxArraySize {
			t.Errorf("%q gives %s, and that %s (%v)", text, indices, again, err)
		}
	})
}

func TestASweepKeepsItsOrderAndItsNumbersAsWritten(t *testing.T) {
	var job events.JobSpec
	if err := json.Unmarshal([]byte(`{"sweep": {"Z": [1e-3, 0.10], "A": [true, "x", 3]}, "array": "%2"}`), &job); err != nil {
		t.Fatal(err)
	}
	indices, limit, err := job.Members()
	encoded, _ := json.Marshal(job)
	point := job.Sweep.At(4)
	const want = `{"array":"%2","sweep":{"Z":["1e-3","0.10"],"A":["true","x","3"]}}`
	if err != nil || indices.String() != "0-5" || limit != 2 || point["Z"] != "0.10" || point["A"] != "x" || string(encoded) != want {
		t.Errorf("got %s%%%d (%v), the point %v and %s", indices, limit, err, point, encoded)
	}
}
