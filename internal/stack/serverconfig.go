package stack

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/pkg/events"
)

const (
	coreAccount = "BERTH"
	// systemUser is the NATS user that may have a server reload.
	systemUser = "berth.system"
	// reloadsPerChange is two because an account that a reload adds gets "no responders" until the next.
	reloadsPerChange = 2
)

type object = map[string]any

// serverConfig is all of a server's settings but its accounts.
func serverConfig(settings object) string {
	maps.Copy(settings, object{
		"max_payload": eventlog.MaxPayload,
		// The disk itself is the limit. The server's own guess would refuse to open the
		// output stream on a small disk, or on one that has filled up since the last start.
		"jetstream": object{"sync_interval": "always", "max_file_store": int64(events.PB), "max_memory_store": int64(events.GB)},
	})
	return configText(settings)
}

// accountsConfig is the accounts of the server itself and of the services, and one for each login.
func accountsConfig(accounts *Accounts, logins []login) string {
	users := func(user, password string) []object { return []object{{"user": user, "password": password}} }
	all := object{
		"$SYS": object{
			"users": users(systemUser, accounts.derivedPassword(systemUser)),
			// Clients count the servers that answer there. After a reload, the built-in export passes on only one answer.
			"exports": []object{{"service": "$SYS.REQ.ACCOUNT.*.STATZ", "response_type": "stream", "account_token_position": 4}},
		},
		coreAccount: object{
			"jetstream": "enabled",
			"users":     users(serviceUser, accounts.ServicePassword),
			"exports": []object{
				{"stream": "berth.event.>"}, {"service": "berth.request.>"}, {"service": "berth.query.>"}, {"service": "berth.enrol.>"},
				{"stream": "berth.order.>"}, {"service": "berth.agent.>"}, {"service": "berth.join.>"},
			},
		},
	}
	for _, l := range logins {
		var imports []object
		for _, subject := range l.services {
			imports = append(imports, object{"service": object{"account": coreAccount, "subject": subject}})
		}
		for _, subject := range l.streams {
			imports = append(imports, object{"stream": object{"account": coreAccount, "subject": subject}})
		}
		all[l.account] = object{"users": users(l.user, l.passwordHash), "imports": imports}
	}
	return configText(object{"accounts": all})
}

// configText writes each key on a line of its own, with no braces around them, so that an include can follow.
func configText(settings object) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // the server's parser does not read \u003e
	encoder.SetIndent("", " ")
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text.WriteString(key + ": ")
		_ = encoder.Encode(settings[key]) // strings, numbers and lists of them always encode
	}
	return text.String()
}
