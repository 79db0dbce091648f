package gpumodel

import (
	"maps"
	"slices"
	"sync"
)

// row is a line of the catalogue. Rows are constant data, so that a program
// which identifies nothing pays nothing at start-up.
type row struct {
	model string
	// gib is the size that the driver's name means when it gives none, or 0 if
	// it could be any of the others.
	gib    int
	others []int
}

// card is a catalogue entry. The zero card stands for "not found".
type card struct {
	model   string
	gib     int
	sizes   []int // ascending
	vendor  string
	unified bool
}

func (c card) known() bool { return c.vendor != "" }

func (c card) soldIn(gib int) bool { return slices.Contains(c.sizes, gib) }

// onlySize returns the size of a card that is sold in just one, or else 0.
func (c card) onlySize() int {
	if len(c.sizes) == 1 {
		return c.gib
	}
	return 0
}

var catalogue = sync.OnceValue(func() map[string]card {
	cards := make(map[string]card, 512)
	add := func(vendor string, unified bool, rows []row) {
		for _, r := range rows {
			sizes := slices.Clone(r.others)
			if r.gib > 0 {
				sizes = append(sizes, r.gib)
			}
			slices.Sort(sizes)
			cards[r.model] = card{model: r.model, gib: r.gib, sizes: sizes, vendor: vendor, unified: unified}
		}
	}
	add(nvidia, false, nvidiaDataCentre)
	add(nvidia, false, nvidiaWorkstation)
	add(nvidia, false, nvidiaConsumer)
	add(nvidia, true, nvidiaUnified)
	add(amd, false, amdCards)
	add(amd, true, amdUnified)
	add(intel, false, intelCards)
	return cards
})

func lookup(model string) card { return catalogue()[model] }

func lookupFirst(models ...string) card {
	for _, model := range models {
		if c := lookup(model); c.known() {
			return c
		}
	}
	return card{}
}

// Models returns the models in the catalogue, sorted.
func Models() []string { return slices.Sorted(maps.Keys(catalogue())) }
