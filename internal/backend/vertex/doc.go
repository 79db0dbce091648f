// Package vertex is the backend for Vertex AI. It runs each attempt as a custom job, over plain REST.
//
// Start with kind.go, and then region.go. offers.go turns the catalogue in machines.go into offers. jobs.go
// implements polling.API, with the request from body.go and container.go. rules.go has the checks on a
// job's spec, and settings.go those on the settings.
package vertex
