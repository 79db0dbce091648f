// Package capacity is the probe's decision core. It turns what backends report into facts about capacity,
// and their silence into facts about health. It does no I/O.
//
// Start with nodes.go, which compares reported nodes with the state. offers.go does the same for offers,
// and silence.go decides when a node is unreachable or lost.
package capacity
