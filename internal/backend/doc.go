// Package backend is the contract between berth and a place where jobs run.
//
// Start with kind.go: a Kind declares a backend's settings and rules, and opens it. backend.go has the two
// halves of an opened backend. The probe service runs its Prober, which reports capacity, and the launcher
// service runs its Runner, which starts and stops attempts. Each kind has a package below this one, and
// backendtest has the cases that every kind must pass.
package backend
