// Package words has the few phrases that all of the scheduler's messages share.
package words

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Count gives a number with its noun: 1 node, 2 nodes.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// And joins items as in: a, b and c.
func And(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Cores gives thousandths of a core as cores.
func Cores(milli int64) string {
	if events.Cores(milli) == events.Core {
		return "1 core"
	}
	return events.Cores(milli).String() + " cores"
}

// Sorted lists the members of a set.
func Sorted(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }
