// Package host is the backend for machines that run berth agent.
//
// Start with dispatcher.go, the launcher's half of the protocol of orders and reports. order.go builds an
// order, runner.go connects the dispatcher to NATS, and prober.go answers the agents' heartbeats.
package host
