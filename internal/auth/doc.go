// Package auth knows who may log in: the users and the agents, their teams and their rights.
//
// Read directory.go first. The Directory is the only store of them. It is one value in a NATS bucket (store.go),
// with hashes of their credentials, and the agents of a large fleet are in pages beside it (pages.go, roster.go).
// The rules for changing it are in users.go and agents.go. Every process follows it (follow.go), and each change
// becomes a fact in the log, without credentials (facts.go).
//
// Two files in the home stand beside it, and neither overrides it:
//
//   - accounts.json has the stack's own keys, and the logins that were generated before there was a server to
//     store them in (keys.go).
//   - directory.json is a copy, for when the server that has the bucket is not running (copy.go).
//
// A Ticket carries a login to another machine (ticket.go). Package certs has the certificate authority, package
// enrolment gets an agent its account, and package sso gets a person a login from a provider (signon.go).
package auth
