package admission

import (
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (r *Request) secret(name string, shared bool) events.Secret {
	return events.Secret{Name: name, User: r.Caller.User, Shared: shared}
}

// mostSecrets bounds those that one user's jobs can use, since none ever expires.
const mostSecrets = 1000

func (d *decision) setSecret(data *events.SecretSet) (Verdict, *events.Refusal) {
	secret := d.secret(data.Name, data.Shared)
	if !d.st.HasSecret(state.KeyOfSecret(d.Caller.Team, secret)) &&
		len(d.st.Secrets(d.Caller.Team, d.Caller.User)) >= mostSecrets {
		return d.refuse(events.CodeTooLarge,
			"you have %d secrets, with those that your team shares, which is the limit; remove some", mostSecrets)
	}
	return Verdict{Fact: d.fact(data.Name, &events.SecretStored{Secret: secret})}, nil
}

func (d *decision) removeSecret(data *events.SecretRemove) (Verdict, *events.Refusal) {
	secret := d.secret(data.Name, data.Shared)
	if !d.st.HasSecret(state.KeyOfSecret(d.Caller.Team, secret)) {
		owner := "you have"
		if data.Shared {
			owner = "your team shares"
		}
		return d.refuse(events.CodeNotFound, "%s no secret %.80q; berth secret list shows them", owner, data.Name)
	}
	return Verdict{Fact: d.fact(data.Name, &events.SecretRemoved{Secret: secret})}, nil
}
