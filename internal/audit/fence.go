package audit

import (
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Deposed returns a finding for each fact of a real stack that an instance wrote after another had
// taken over from it. A fact's ID begins with the name of its instance.
func Deposed(facts []events.Event) (findings []Finding) {
	active := map[string]string{} // by source
	for fact := range eachOnce(facts) {
		switch data := fact.Data.(type) {
		case *events.ServiceStarted:
			active[fact.Source] = data.Instance
		case *events.ServiceCheckpointed, *events.AccountUpdated, *events.UserReplaced, *events.LogRestored,
			*events.SessionOpened:
			// No active instance writes these.
		default:
			instance := active[fact.Source]
			if !strings.HasPrefix(fact.ID, instance+"-") {
				message := fact.Type() + " " + fact.ID + " was written after " + instance + " had taken over"
				findings = append(findings, Finding{Unfenced, fact.Subject, message})
			}
		}
	}
	return findings
}
