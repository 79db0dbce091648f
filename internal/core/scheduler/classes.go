package scheduler

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/state"
)

// class is nodes in service that are alike in all but name, so that one is judged for all.
type class struct {
	key       classKey
	serial    int   // counts up from 1 as classes appear
	positions []int // of its nodes, in order; once it has none, it is over
	use       state.Use
	spare     spare
}

type classKey struct {
	build uint64
	state digest
}

// digest is a hash of numbers in their order.
type digest uint64

func (d *digest) add(values ...int64) {
	for _, value := range values {
		*d = (*d ^ digest(value) + 1) * 0x9E3779B97F4A7C15
		*d ^= *d >> 32
	}
}

// index files the nodes by class. It lasts across rounds, and only what has changed is filed anew.
type index struct {
	labelled bool // labels set nodes apart too

	classOf []*class // by position; nil for an offer, or a node out of service
	byKey   map[classKey]*class
	classes []*class // by serial, with some that are over
	serial  int

	// What it shows is the state at a sequence, under so many of a scratch fleet's changes.
	sequence uint64
	overlay  *overlay
	changes  int
}

func newIndex(labelled bool) *index {
	return &index{labelled: labelled, byKey: map[classKey]*class{}, overlay: &overlay{}}
}

// follow makes the index show a fleet.
func (x *index) follow(f *fleet) {
	if x.sequence != f.st.Sequence {
		sites := len(f.st.Sites())
		for position := sites; position < len(x.classOf); position++ {
			x.remove(position)
		}
		x.classOf = append(x.classOf[:min(sites, len(x.classOf))], make([]*class, max(0, sites-len(x.classOf)))...)
		for site := range f.st.SitesChangedAfter(x.sequence) {
			x.file(f, site)
		}
		x.sequence = f.st.Sequence
	}
	if x.overlay != f.overlay {
		for _, site := range x.overlay.changed[:x.changes] {
			x.file(f, site)
		}
		x.overlay, x.changes = f.overlay, 0
	}
	for ; x.changes < len(f.changed); x.changes++ {
		x.file(f, f.changed[x.changes])
	}
	if len(x.classes) > 2*len(x.byKey) {
		x.classes = slices.DeleteFunc(x.classes, (*class).isOver)
	}
}

func (c *class) isOver() bool { return len(c.positions) == 0 }

// after returns the classes that have appeared since the one with a serial.
func (x *index) after(serial int) []*class {
	i, _ := slices.BinarySearchFunc(x.classes, serial+1, func(c *class, serial int) int { return cmp.Compare(c.serial, serial) })
	return x.classes[i:]
}

func (x *index) file(f *fleet, site *state.Site) {
	if site.Removed {
		return
	} else if site.IsOffer || !site.InService() {
		x.remove(site.Position)
		return
	}
	r := f.room(site)
	key := x.keyOf(&r)
	if c := x.classOf[site.Position]; c != nil && c.key == key {
		return
	}
	x.remove(site.Position)
	c := x.byKey[key]
	if c == nil {
		x.serial++
		c = &class{key: key, serial: x.serial, use: r.use, spare: spareOf(&r)}
		c.use.Milli = slices.Clone(c.use.Milli) // the fold changes a site's in place
		x.byKey[key], x.classes = c, append(x.classes, c)
	}
	i, _ := slices.BinarySearch(c.positions, site.Position)
	c.positions, x.classOf[site.Position] = slices.Insert(c.positions, i, site.Position), c
}

func (x *index) remove(position int) {
	c := x.classOf[position]
	if c == nil {
		return
	}
	if i, _ := slices.BinarySearch(c.positions, position); i == 0 {
		c.positions = c.positions[1:] // the usual case, without moving a large class
	} else {
		c.positions = slices.Delete(c.positions, i, i+1)
	}
	x.classOf[position] = nil
	if c.isOver() {
		delete(x.byKey, c.key)
	}
}

func (x *index) keyOf(r *room) classKey {
	key := classKey{build: r.Fingerprint}
	if x.labelled {
		key.build = r.LabelledFingerprint
	}
	key.state.add(r.use.CPUMilli, r.use.MemoryBytes, r.use.DiskBytes)
	for at := range r.GPUs {
		key.state.add(int64(r.bookedMilli(at)))
	}
	for _, booked := range r.Reservations {
		// No job that starts now looks past a reservation that lends nothing.
		key.state.add(int64(booked.Requested.Sequence))
		if !booked.Spec.LendIdle {
			break
		}
	}
	return key
}

// positionsOf finds a class's nodes among some sites.
func (x *index) positionsOf(c *class, sites []*state.Site) (positions []int) {
	for _, site := range sites {
		if x.classOf[site.Position] == c {
			positions = append(positions, site.Position)
		}
	}
	return positions
}

// room is that of the class's first node.
func (c *class) room(st *state.State) room {
	return room{Site: st.Sites()[c.positions[0]], use: c.use}
}

// fitting is the classes that a demand goes in, as far as they have been judged.
type fitting struct {
	lesson lesson
	serial int // of the newest that has been
	fits   []classFit
}

// classFit is the part of a packed fit that its score needs.
type classFit struct {
	*class
	footprint   *footprint
	milli, sort int
	loss        int64
}

// fitsOf returns a demand's best fit in each class that has one. Only the classes that are new to it cost more than a glance.
func (x *index) fitsOf(f *fleet, d *demand, bound binding) []classFit {
	x.follow(f)
	known := d.fittings[bound]
	if known == nil {
		known = &fitting{}
		d.fittings[bound] = known
	}
	if known.lesson != f.packer.lesson {
		known.lesson, known.serial, known.fits = f.packer.lesson, 0, known.fits[:0]
	}
	known.fits = slices.DeleteFunc(known.fits, func(fit classFit) bool { return fit.isOver() })
	for _, c := range x.after(known.serial) {
		if c.isOver() || c.spare.free < d.leastMilli {
			continue
		}
		r := c.room(f.st)
		if footprint := d.footprintsOn(r.Site).first(&r, bound); footprint != nil {
			found := footprint.in(&r)
			loss := f.packer.pack(d, &found, &c.spare)
			known.fits = append(known.fits, classFit{c, footprint, found.milli, found.sort, loss})
		}
	}
	known.serial = x.serial
	return known.fits
}
