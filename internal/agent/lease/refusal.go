package lease

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// Refuses reports whether a machine says that nothing listens at an address. Silence proves nothing.
func Refuses(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
