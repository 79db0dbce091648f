// Package config reads the files that an operator writes: the settings, a fleet of simulated nodes, and
// teams.
//
// Start with settings.go. policy.go has the defaults and the checks of the settings that go into the log.
// backends.go reads the list of backends; it knows no kind by name, and gets the kinds from its caller.
package config
