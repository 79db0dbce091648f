package stack

import "github.com/berth/berth/internal/agent"

// claimAgent gives an agent to the user with whose own credentials it was started, who has its Unix
// account in any case. One that joins with a token has the owner whom that names.
func (p Process) claimAgent(folder *agent.Folder, offer Offer) error {
	if offer.Join != nil {
		return nil
	}
	sharesAccount := folder.Identity.NATSUser == "" // and so anyone there can act as anyone
	if target, err := p.target(); err == nil && (target.NATSUser == target.User || sharesAccount) {
		return folder.Claim(target.User)
	}
	return nil
}
