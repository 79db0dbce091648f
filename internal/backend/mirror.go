package backend

import "context"

// Mirror marks berth's reservations on a backend that others use too, so that their work stays off those nodes.
type Mirror interface {
	// Reflect marks exactly these nodes as reserved, and no others. It is called whenever they
	// change, again after an error, and every so often to repair what has drifted.
	Reflect(ctx context.Context, reserved []ReservedNode) error
}

// ReservedNode is a node of a reservation that is open, or soon will be.
type ReservedNode struct {
	Node string
	// Name is the reservation's. It is made of a-z, 0-9, _ and -, and has at most 64 bytes.
	Name string
}
