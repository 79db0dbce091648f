// Package docker runs containers on the Docker daemon of this host.
//
// The agent pulls, creates and removes. In between, a keeper ([Main]) stands in for the
// container as a task's main process, so that the supervisor keeps the output, the time limit
// and the exit code of containers and plain processes alike. Read container.go first, then keeper.go.
package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/containerd/errdefs"
	moby "github.com/moby/moby/client"
	"go.opentelemetry.io/otel/trace/noop"
)

// DefaultAddress is where Docker listens unless it is told otherwise.
const DefaultAddress = "unix:///var/run/docker.sock"

// Client is safe for concurrent use.
type Client struct{ address string }

// CheckAddress refuses a daemon that may be on another machine, where this one's GPUs,
// ports and folders are not.
func CheckAddress(address string) error {
	path, ok := strings.CutPrefix(address, "unix://")
	if !ok || !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not a socket on this machine; write it like %s", address, DefaultAddress)
	}
	return nil
}

// NewClient does not connect. With an address that CheckAddress refuses, every call fails.
func NewClient(address string) *Client { return &Client{address: address} }

// call makes one call of Docker's client. Its error is either a refusal or ErrUnreachable.
// Each call has its own connection and agrees on a version, since the daemon may have been restarted or upgraded.
func call[Options, Result any](
	ctx context.Context, c *Client,
	method func(*moby.Client, context.Context, string, Options) (Result, error),
	name string, options Options,
) (result Result, err error) {
	var exchange exchange
	api, err := exchange.open(ctx, c.address)
	if err != nil {
		return result, err
	}
	exchange.status = 0
	result, err = method(api, ctx, name, options)
	if err == nil && (exchange.status == 0 || exchange.status >= http.StatusBadRequest) {
		err = errors.New("it has not opened the stream") // a subscription would tell of that only later
	}
	return result, exchange.classify(err)
}

// callDaemon is call for a method that names no container, image or volume.
func callDaemon[Options, Result any](
	ctx context.Context, c *Client,
	method func(*moby.Client, context.Context, Options) (Result, error),
	options Options,
) (Result, error) {
	unnamed := func(api *moby.Client, ctx context.Context, _ string, options Options) (Result, error) {
		return method(api, ctx, options)
	}
	return call(ctx, c, unnamed, "", options)
}

// exchange remembers what Docker's client does not pass on: the daemon's last status, and why a dial failed.
type exchange struct {
	address   string
	status    int
	dialError atomic.Pointer[error]
}

func (s *exchange) open(ctx context.Context, address string) (*moby.Client, error) {
	s.address = address
	if err := CheckAddress(address); err != nil {
		return nil, unreachable(address, err)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	api, err := moby.New(
		moby.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: moby.CheckRedirect}),
		moby.WithHost(address),
		moby.WithScheme("http"),
		moby.WithDialContext(s.dial),
		moby.WithTraceProvider(noop.NewTracerProvider()),
		moby.WithHTTPResponseHook(func(response *http.Response) { s.status = response.StatusCode }),
	)
	if err != nil {
		return nil, unreachable(address, err)
	}
	daemon, err := api.Ping(ctx, moby.PingOptions{NegotiateAPIVersion: true})
	if errdefs.IsInvalidArgument(err) && daemon.APIVersion != "" {
		return nil, fmt.Errorf("the Docker at %s has API %s; berth needs API %s, which came with 19.03",
			address, daemon.APIVersion, moby.MinAPIVersion)
	}
	if err == nil && daemon.APIVersion == "" {
		return nil, fmt.Errorf("what answers at %s is not Docker", address)
	}
	return api, s.classify(err)
}

func (s *exchange) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", strings.TrimPrefix(s.address, "unix://"))
	if err != nil {
		s.dialError.Store(&err)
	}
	return conn, err
}

func (s *exchange) classify(err error) error {
	switch {
	case err == nil:
		return nil
	case s.status >= http.StatusBadRequest:
		return &refusal{status: s.status, message: rootCause(err).Error()}
	case errdefs.IsInvalidArgument(err): // the client has refused it unsent
		return &refusal{status: http.StatusBadRequest, message: err.Error()}
	case s.dialError.Load() != nil:
		return unreachable(s.address, *s.dialError.Load())
	}
	return unreachable(s.address, err)
}
