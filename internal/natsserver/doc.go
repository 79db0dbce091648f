// Package natsserver configures the NATS servers whose accounts berth manages: the one that is embedded in berth up,
// and stock servers that berth init sets up.
//
// Read accounts.go first: it says what each user and each agent can reach. The embedded server (embedded.go) asks
// an authenticator at each login. A stock server gets the same accounts in a file (config.go), which berth
// doorkeeper rewrites before it has the server reload (external.go).
package natsserver
