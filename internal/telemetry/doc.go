// Package telemetry is what berth tells an operator's tools: metrics and health over HTTP (monitor.go), traces by
// OTLP (export.go), and a log of what happens to jobs (factlogger.go).
//
// Read recorder.go first. A service hands it each group of facts that it has committed, and it feeds all three.
package telemetry
