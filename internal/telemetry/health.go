package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/berth/berth/internal/support/netaddr"
)

// Serve answers on the address of --health until stop is called. It asks for no token there.
func (m *Monitor) Serve(listener net.Listener) (stop func()) {
	routes := http.NewServeMux()
	m.Routes(routes, func(metrics http.Handler) http.Handler { return metrics })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: CheckTimeout}
	go func() { _ = server.Serve(listener) }() // until stop
	return func() {
		_ = server.Close()
		// The server may not have taken the listener yet, and berth up can need the address again at once.
		_ = listener.Close()
	}
}

// CheckHealth asks the process that was given this address as its --health whether it can work.
func CheckHealth(ctx context.Context, address string) error {
	host, port, err := netaddr.Split("the address", address)
	if err != nil {
		return err
	}
	address = net.JoinHostPort(host, port)
	ctx, cancel := context.WithTimeout(ctx, 2*CheckTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+ReadyPath, nil)
	if err != nil {
		return err
	}
	answer, err := (&http.Transport{}).RoundTrip(request) // past any proxy
	if err != nil {
		return fmt.Errorf("nothing answers at %s: %w", address, err)
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode == http.StatusOK {
		return nil
	}
	cause, err := io.ReadAll(io.LimitReader(answer.Body, 1<<10))
	return errors.Join(fmt.Errorf("the process at %s is not well: %s", address, bytes.TrimSpace(cause)), err)
}
