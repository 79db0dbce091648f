package attempts

import (
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// CanSignal reports whether a signal can reach the tasks on a site. Only agents deliver signals,
// and those of the first release do not.
func CanSignal(site *state.Site) bool { return slices.Contains(site.Supports, events.FeatureSignals) }
