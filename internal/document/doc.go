// Package document reads YAML and JSON strictly, and reports each fault with its file and line.
//
// Start with parse.go. Parse returns a Value, a tree in which every scalar is still the text that was
// typed, so that YAML cannot turn 12.10, 12:00:00 or "no" into something else. Value.Decode then fills a
// struct by its json tags, and returns the Positions of the fields. A caller collects the faults that its
// own checks find in Problems, and Positions.Locate gives each its line.
package document
