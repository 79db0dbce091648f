package auth

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
)

// The agents of a directory are its pages, oldest first, and then Recent. An entry never changes: a later one for
// the same login takes its place. Versions of the directory share their pages, so that neither a change nor a
// look-up goes through the fleet.

// index finds entries. Its zero value is empty.
type index struct {
	byKey map[string]*Agent // the newest of each login
	// byName has every entry under its name and under its invitation.
	byName map[string][]*Agent
}

func (a Agent) key() string {
	if a.ID != "" {
		return a.ID
	}
	return a.NATSUser()
}

func (x *index) add(agents ...*Agent) {
	if x.byKey == nil {
		x.byKey = make(map[string]*Agent, len(agents))
		x.byName = make(map[string][]*Agent, len(agents))
	}
	for _, agent := range agents {
		x.byKey[agent.key()] = agent
		for _, name := range []string{agent.Name, agent.Invitation} {
			if name != "" {
				x.byName[name] = append(slices.Clip(x.byName[name]), agent) // a clone shares the list
			}
		}
	}
}

func (x *index) clone() index { return index{maps.Clone(x.byKey), maps.Clone(x.byName)} }

// entry returns the newest with a key, even if it is revoked, or nil.
func (d *Directory) entry(key string) *Agent { return cmp.Or(d.recent.byKey[key], d.paged.byKey[key]) }

func (d *Directory) isInForce(agent *Agent) bool {
	return agent != nil && !agent.Revoked() && d.entry(agent.key()) == agent
}

// Agent returns the agent with an ID, or nil if there is none or it is revoked. It must not be changed.
func (d *Directory) Agent(id string) *Agent {
	if agent := d.entry(id); agent != nil && agent.ID == id && !agent.Revoked() {
		return agent
	}
	return nil
}

// AgentOfNATSUser returns the agent or the invitation that can log in under a name, or nil.
func (d *Directory) AgentOfNATSUser(name string) *Agent {
	agent := d.entry(strings.TrimPrefix(name, agentPrefix))
	if d.isInForce(agent) && agent.NATSUser() == name {
		return agent
	}
	return nil
}

// named returns the agents in force that have a name or an invitation, and are wanted.
func (d *Directory) named(name string, wanted func(*Agent) bool) []*Agent {
	entries := slices.Concat(d.paged.byName[name], d.recent.byName[name])
	return slices.DeleteFunc(entries, func(agent *Agent) bool { return !d.isInForce(agent) || !wanted(agent) })
}

// entries yields those of the pages from one on, and the recent ones.
func (d *Directory) entries(firstPage int) iter.Seq[*Agent] {
	return slices.Values(append(slices.Concat(d.pages[firstPage:]...), d.Recent...))
}

// Agents lists the agents and the invitations that can log in.
func (d *Directory) Agents() (agents []Agent) {
	for agent := range d.entries(0) {
		if d.isInForce(agent) {
			agents = append(agents, *agent)
		}
	}
	return agents
}

// AgentsNotIn lists those of Agents that another version of the directory lacks, or has in another form.
func (d *Directory) AgentsNotIn(other *Directory) (agents []Agent) {
	shared := d.sharedPages(other)
	seen := map[string]bool{}
	for _, version := range []*Directory{d, other} {
		for candidate := range version.entries(shared) {
			key := candidate.key()
			own, others := d.entry(key), other.entry(key)
			if !seen[key] && d.isInForce(own) && (others == nil || *own != *others) {
				seen[key] = true
				agents = append(agents, *own)
			}
		}
	}
	return agents
}

// sharedPages is how many of their first pages two versions have in common.
func (d *Directory) sharedPages(other *Directory) (count int) {
	for count < min(len(d.Pages), len(other.Pages)) && d.Pages[count] == other.Pages[count] {
		count++
	}
	return count
}

func (d *Directory) put(agent Agent) {
	d.Recent = append(d.Recent, &agent)
	d.recent.add(&agent)
	d.Changes++
}

// dropDeadEntries keeps that of a revoked invitation, which has no ID to protect, only if it overrides a page's.
func (d *Directory) dropDeadEntries() {
	d.Recent = slices.DeleteFunc(d.Recent, func(agent *Agent) bool {
		key := agent.key()
		return d.entry(key) != agent || (agent.Revoked() && agent.ID == "" && d.paged.byKey[key] == nil)
	})
}
