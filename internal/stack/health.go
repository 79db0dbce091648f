package stack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/berth/berth/internal/telemetry"
)

// openMonitor also serves it at the address of --health, unless that is empty. It asks for no token there.
func (p Process) openMonitor(address string) (monitor *telemetry.Monitor, stop func(), err error) {
	monitor = telemetry.NewMonitor(p.Tracing)
	if address == "" {
		return monitor, func() {}, nil
	}
	listener, err := listen("--health", address, "")
	if err != nil {
		return nil, nil, err
	}
	p.Logger.Info("serving health and metrics", "at", urlOf("http", listener.Addr()))
	routes := http.NewServeMux()
	monitor.Routes(routes, func(metrics http.Handler) http.Handler { return metrics })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: telemetry.CheckTimeout}
	go func() { _ = server.Serve(listener) }() // until stop
	// The server may not have taken the listener yet, and berth up can need the address again at once.
	return monitor, func() { _, _ = server.Close(), listener.Close() }, nil
}

// CheckHealth asks the process that was given this address as its --health whether it can work.
func CheckHealth(ctx context.Context, address string) error {
	host, port, err := SplitAddress("the address", address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*telemetry.CheckTimeout)
	defer cancel()
	address = net.JoinHostPort(host, port)
	status, err := askHealth(ctx, address, telemetry.ReadyPath)
	if status == http.StatusNotFound { // an older berth has only this path, and says there whether it can work
		_, err = askHealth(ctx, address, telemetry.AlivePath)
	}
	return err
}

func askHealth(ctx context.Context, address, path string) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return 0, err
	}
	answer, err := (&http.Transport{}).RoundTrip(request) // past any proxy
	if err != nil {
		return 0, fmt.Errorf("nothing answers at %s: %w", address, err)
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode == http.StatusOK {
		return answer.StatusCode, nil
	}
	cause, err := io.ReadAll(io.LimitReader(answer.Body, 1<<10))
	return answer.StatusCode, errors.Join(fmt.Errorf("the process at %s is not well: %s", address, strings.TrimSpace(string(cause))), err)
}
