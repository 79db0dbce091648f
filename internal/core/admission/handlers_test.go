package admission_test

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

func TestEveryRequestHasAHandlerThatAnswersWithFacts(t *testing.T) {
	for _, request := range events.RequestTypes() {
		verdicts := admission.VerdictTypes(request)
		if len(verdicts) == 0 {
			t.Errorf("%s has no row in handlers.go", request)
		}
		for _, verdict := range verdicts {
			if !slices.Contains(events.FactTypes(), verdict) {
				t.Errorf("%s is answered with %q, which is not a fact", request, verdict)
			}
		}
	}
}
