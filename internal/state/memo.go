package state

import "sync"

// memo keeps what is slow to work out and changes no answer. Readers fill it, several at a time.
type memo struct {
	sync.Mutex
	byShape map[uint64]*Job
	// priced is each team's accounts with a price, in order, as of a ledger with so many accounts.
	priced   map[string][]Account
	accounts int
}

// mostShapes is twice what the matcher learns its packing from.
const mostShapes = 4000

// OpenAlike is Open for a reader to whom any job with the same GangShape will do. It spares the archives.
func (s *State) OpenAlike(entry *Entry) *Job {
	if entry.archive == nil || entry.Expired {
		return s.Open(entry)
	}
	s.memo.Lock()
	defer s.memo.Unlock()
	job := s.memo.byShape[entry.Shape]
	if job == nil {
		if s.memo.byShape == nil || len(s.memo.byShape) >= mostShapes {
			s.memo.byShape = map[uint64]*Job{}
		}
		job = s.Open(entry)
		s.memo.byShape[entry.Shape] = job
	}
	return job
}

// pricedAccounts relies on the ledger never losing an account.
func (s *State) pricedAccounts(team string) []Account {
	s.memo.Lock()
	defer s.memo.Unlock()
	if s.memo.accounts != len(s.ledger) {
		s.memo.priced, s.memo.accounts = map[string][]Account{}, len(s.ledger)
		for _, account := range s.accounts() {
			if account.Priced {
				s.memo.priced[account.Team] = append(s.memo.priced[account.Team], account)
			}
		}
	}
	return s.memo.priced[team]
}
