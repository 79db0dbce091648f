package state

import (
	"maps"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/pkg/events"
)

// Apply folds the next fact in. Different services write without waiting for each other,
// so a fact may have been overtaken by the time it lands; it then has no effect, in every
// reader alike. The only error is a log that is too new for this build, and it is final.
func (s *State) Apply(fact events.Event) error {
	if s.tooNew != nil || fact.Sequence <= s.Sequence {
		return s.tooNew
	}
	if raised, ok := fact.Data.(*events.FormatRaised); ok && raised.Format > Format {
		s.tooNew = TooNewError{"the log", raised.Format}
		return s.tooNew
	}
	s.Sequence = fact.Sequence
	s.clock = Latest(s.clock, fact.Time)
	if strings.HasPrefix(fact.Type(), "berth.service.") { // also one that this build does not know
		s.moveFence(fact)
	}

	switch data := fact.Data.(type) {
	case *events.FormatRaised:
		s.level = max(s.level, data.Format)
	case *events.SettingsChanged:
		s.changeSettings(data, fact.Time)
	case *events.ChannelsChanged:
		s.Notices.Channels = data.Channels
	case *events.NoticeSettled:
		s.settleNotice(fact.Subject, data)
	case *events.SecretStored:
		s.secrets[KeyOfSecret(fact.Team, data.Secret)] = data.Secret
	case *events.SecretRemoved:
		delete(s.secrets, KeyOfSecret(fact.Team, data.Secret))
	case *events.UserReplaced:
		s.replaceUser(data.Name, fact.Time)
	case *events.LogRestored:
		s.pauseAfterRestore(fact.Time)
	case *events.TeamChanged:
		s.setTeam(data.Team, true)
	case *events.TeamRemoved:
		s.setTeam(events.Team{Name: data.Name}, false)
	case *events.HistoryExpired:
		s.expire(data)
	case *events.UsageMeasured:
		for i := range data.Samples {
			s.measure(&data.Samples[i])
		}
	case *events.JobAccepted:
		s.accept(fact, data)
	case *events.ArrayAccepted:
		s.acceptArray(fact, data)
	case *events.ArrayChanged:
		s.applyToMembers(fact, data)
	case *events.ArrayPublished:
		s.notePublished(fact.Subject, data)
	default:
		noun := fact.Noun()
		if noun == events.NounNode || noun == events.NounOffer {
			s.noticeFleet(fact)
			s.applyToSite(data, fact.Time)
		} else if noun == events.NounMaintenance {
			s.noticeFleet(fact)
			s.applyToMaintenance(fact)
		} else if noun == events.NounReservation {
			s.applyToReservation(fact)
		} else if job := s.unfinished(fact.Subject); job != nil {
			s.applyToJob(job, fact)
		} else if member := s.openMember(fact.Subject); member != nil {
			s.applyToJob(member, fact)
		}
	}
	s.recordExpansion(fact)
	return nil
}

func (s *State) changeSettings(data *events.SettingsChanged, at time.Time) {
	if !maps.Equal(s.Policy.GPURates, data.GPURates) {
		s.recordRunningUsage(at)
	}
	formerLost := s.Policy.Timeouts.Lost
	s.Policy = config.FillPolicy(data.Policy)
	s.FleetVersion = s.Sequence
	for _, site := range s.siteByKey {
		if site.BackendKind == events.HostsBackend && formerLost > s.Policy.Timeouts.Lost {
			site.FormerLost = max(site.FormerLost, formerLost)
		}
		s.updateFingerprint(site)
		s.markChanged(site)
	}
}

// moveFence records a service's takeover or checkpoint.
func (s *State) moveFence(fact events.Event) {
	writer := s.writers[ServiceOf(fact.Source)]
	if started, ok := fact.Data.(*events.ServiceStarted); ok {
		writer.Instance = started.Instance
		writer.Takeover = fact.Sequence
		writer.Format = started.Format
	}
	writer.Fence = fact.Sequence
	s.writers[ServiceOf(fact.Source)] = writer
}
