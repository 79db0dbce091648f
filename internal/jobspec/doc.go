// Package jobspec has the rules for the spec of a job or a reservation: how it is read, checked and
// normalized.
//
// Start with keys.go, which has the checks and the defaults of the plain keys. read.go turns a file or a
// request into a checked spec, and normalize.go gives every spec one form, as a list of pools. rules.go has
// the form in which a kind of backend gives the decision cores its own checks.
package jobspec
