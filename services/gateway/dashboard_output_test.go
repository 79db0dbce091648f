package gateway

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestTheTailOfAnyOutputIsFoundInFewReads(t *testing.T) {
	const perPage = 10
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		// Other tasks' messages lie between this one's, now few and now very many.
		var sequences []uint64
		for at := uint64(0); len(sequences) < int(seed*seed/4); {
			at += 1 + random.Uint64N(3) + random.Uint64N(1_000_000)*uint64(random.IntN(500)/499)
			sequences = append(sequences, at)
		}
		following := func(after uint64) []uint64 {
			i, _ := slices.BinarySearch(sequences, after+1)
			return sequences[i:]
		}
		reads := 0
		start, err := lastFullPage(func(after uint64) (events.OutputPage, error) {
			reads++
			left := following(after)
			if len(left) < perPage {
				return events.OutputPage{Next: slices.Max(append([]uint64{after}, left...))}, nil
			}
			return events.OutputPage{Next: left[perPage-1], More: true}, nil
		})
		if left := len(following(start)); err != nil || left < min(perPage, len(sequences)) || left >= 2*perPage || reads > 50 {
			t.Fatalf("seed %d: of %d messages, %d are left after %d reads (%v)", seed, len(sequences), left, reads, err)
		}
	}
}
