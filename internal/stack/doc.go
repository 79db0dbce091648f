// Package stack wires berth's parts together, by hand, for each command that runs them. It decides nothing itself.
//
// Read services.go first: it lists the services and gives each what it needs. backends.go does the same for the
// backends. Then each command has a file:
//
//	up.go          berth up: the embedded server, all the services and an agent in one process
//	serve.go       berth serve: some services, against a server elsewhere
//	agent.go       berth agent
//	init.go        berth init: the files for stock NATS servers
//	doorkeeper.go  berth doorkeeper, which keeps such a server's accounts up to date
//	backup.go      berth backup and berth restore
//	users.go       berth user recover, and how every command opens the directory of users
package stack
