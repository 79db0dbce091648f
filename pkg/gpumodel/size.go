package gpumodel

import "math"

// How far below its sold size a device may measure, as a fraction of that size.
const (
	// ECC takes a sixteenth of GDDR memory, and the driver a little more.
	leastOfCard = 0.90
	// Profiles are named generously: an H200's 1g.18gb has 16 GiB.
	leastOfProfile = 0.85
	// With no name to go by, allow for ECC alone.
	leastOfUnknown = 0.93
	// Cards above largestGDDRGiB have ECC built in, or nearly all their size.
	leastOfLargeUnknown = 0.97
	largestGDDRGiB      = 48
	// Some devices measure a little over their name: 3g.39gb has 39.25 GiB.
	mostOfAny = 1.01
)

// usualSizes are the sizes that cards tend to be sold in, in GiB.
var usualSizes = []int{
	1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 128, 141, 144, 180, 192, 256, 288,
}

// SoldGiB returns the size that g is sold as, given what the driver measures,
// or given 0 for no measurement: an H100 with 81559 MiB is 80. A measurement
// that the name cannot explain wins over the name, and is rounded up by no more
// than what ECC and the driver usually take. The result is 0 if nothing is
// known, and for a device with less than 1 GiB.
func (g GPU) SoldGiB(measuredMiB int64) int {
	if measuredMiB <= 0 {
		return g.MemoryGiB
	}
	measured := min(float64(measuredMiB)/1024, math.MaxInt32)
	least := leastOfProfile
	var sizes []int
	if g.whole() {
		least, sizes = leastOfCard, lookup(g.Model).sizes
	}
	if gib := firstFit(measured, least, g.MemoryGiB); gib > 0 {
		return gib
	}
	if gib := firstFit(measured, least, sizes...); gib > 0 {
		return gib
	}
	least = leastOfUnknown
	if measured > largestGDDRGiB {
		least = leastOfLargeUnknown
	}
	if gib := firstFit(measured, least, usualSizes...); gib > 0 {
		return gib
	}
	if gib := firstFit(measured, least, int(math.Round(measured))); gib > 0 {
		return gib
	}
	return int(measured)
}

// firstFit returns the first of sizes that explains measured GiB, or 0.
func firstFit(measured, least float64, sizes ...int) int {
	for _, gib := range sizes {
		if measured >= float64(gib)*least && measured <= float64(gib)*mostOfAny {
			return gib
		}
	}
	return 0
}
