// Package lepton is the backend for DGX Cloud Lepton. It offers the shapes of a workspace's node groups and
// reservations, and runs each attempt as one batch job.
//
// Start with kind.go, and then workspace.go. inventory.go reads the capacity, and offers.go turns it into
// offers. jobs.go implements polling.API, with the request from request.go. rules.go has the checks on a
// job's spec, and settings.go those on the settings.
package lepton
