package view

import (
	"slices"

	"github.com/berth/berth/internal/state"
)

// Reader lends the state for one call, during which no fact is folded and so no job is placed.
type Reader func(func(*state.State))

// inBatches visits the items so many at a time, and lets the state move on in between.
func inBatches[T any](read Reader, items []T, perBatch int, visit func(*state.State, T)) {
	for turn := range slices.Chunk(items, perBatch) {
		read(func(st *state.State) {
			for _, item := range turn {
				visit(st, item)
			}
		})
	}
}
