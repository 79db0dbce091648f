// Package placement finds the best nodes and devices for a whole gang. Read place.go first.
//
// A Gang is what one job asks for, and a Fleet is a scratch copy of the capacity. Fleet.Place
// filters the sites (fit.go, devices.go), scores those that pass (score.go, packing.go), and gives
// each task a site (assign.go). A site is a node or an offer.
//
// The rules of the other packages come in through three interfaces. Limits refuses what a team may
// not have, Holds keeps jobs off the nodes that are held for others, and Search lets Place use
// nodes on which other jobs must leave first.
//
// shortlist.go, classes.go, footprint.go and cache.go exist for speed alone. They change no
// decision, which a test checks against Cache.Exhaustive.
package placement
