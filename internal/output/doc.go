// Package output stores what tasks print, in a stream of its own beside the log.
//
// Read stream.go first. Each message says how many bytes its task had written by its end, so a reader sees any gap,
// and whoever drops output has nothing to record. The server drops nothing itself: it refuses messages when the
// stream is full, and one trimmer makes room (trim.go). disk.go keeps output from filling the server's disk.
package output
