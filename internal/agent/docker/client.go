// Package docker runs containers through the Engine API of a daemon on this host.
//
// The agent pulls, creates and removes. In between, a keeper ([Main]) stands in for the
// container as a task's main process, so that the supervisor keeps the output, the time limit
// and the exit code of containers and plain processes alike.
//
// It speaks HTTP itself: it needs a dozen calls, and a client library would add to the start
// of every task, since supervisors and keepers are this same binary.
package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// DefaultAddress is where Docker listens unless it is told otherwise.
const DefaultAddress = "unix:///var/run/docker.sock"

// The minor versions of the API 1.x that berth speaks. GPUs came with the oldest.
const (
	oldestAPI = 40
	newestAPI = 47
)

// ErrUnreachable says that a call got no answer, so it may or may not have had its effect.
var ErrUnreachable = errors.New("cannot reach Docker")

// refusal is an error that the daemon answered with.
type refusal struct {
	status  int
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func hasStatus(err error, status int) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.status == status
}

// Client is safe for concurrent use.
type Client struct {
	address string
	http    http.Client
	api     atomic.Int32 // the minor version agreed on; 0 after the daemon was away, since it may come back as another
}

// CheckAddress refuses a daemon that may be on another machine, where this one's GPUs,
// ports and folders are not.
func CheckAddress(address string) error {
	if path, ok := strings.CutPrefix(address, "unix://"); !ok || !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not a socket on this machine; write it like %s", address, DefaultAddress)
	}
	return nil
}

// NewClient does not connect. With an address that CheckAddress refuses, every call fails.
func NewClient(address string) *Client {
	return &Client{address: address, http: http.Client{Transport: &http.Transport{
		// A fresh connection cannot be one that a restarted daemon has dropped.
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			if err := CheckAddress(address); err != nil {
				return nil, err
			}
			return (&net.Dialer{}).DialContext(ctx, "unix", strings.TrimPrefix(address, "unix://"))
		},
	}}}
}

// request is one call. The path lacks the version.
type request struct {
	method, path string
	query        url.Values
	body         any
	login        string
}

// call decodes the answer, unless into is nil.
func (c *Client) call(ctx context.Context, r request, into any) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	return c.decode(body, into)
}

func (c *Client) decode(body io.ReadCloser, into any) error {
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	if err != nil {
		return c.unreachable(err)
	}
	if into != nil && json.Unmarshal(data, into) != nil {
		return fmt.Errorf("what answers at %s is not Docker: it says %.80q", c.address, data)
	}
	return nil
}

// open returns the answer as it comes.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	api, err := c.negotiate(ctx)
	if err != nil {
		return nil, err
	}
	r.path = fmt.Sprintf("/v1.%d%s", api, r.path)
	return c.send(ctx, r)
}

func (c *Client) negotiate(ctx context.Context) (api int32, err error) {
	api = c.api.Load()
	if api != 0 {
		return api, nil
	}
	var daemon struct{ Version, APIVersion, MinAPIVersion string }
	body, err := c.send(ctx, request{method: http.MethodGet, path: "/version"})
	if err == nil {
		err = c.decode(body, &daemon)
	}
	if err != nil {
		return 0, err
	}
	api = min(minorOf(daemon.APIVersion), newestAPI)
	if api < oldestAPI {
		return 0, fmt.Errorf("the Docker at %s is version %s with API %s; berth needs API 1.%d, which came with 19.03", c.address, daemon.Version, daemon.APIVersion, oldestAPI)
	}
	// A daemon that has dropped every version known here is still worth a try.
	api = max(api, minorOf(daemon.MinAPIVersion))
	c.api.Store(api)
	return api, nil
}

func minorOf(version string) (minor int32) {
	_, _ = fmt.Sscanf(version, "1.%d", &minor) // anything else counts as too old
	return minor
}

func (c *Client) send(ctx context.Context, r request) (io.ReadCloser, error) {
	var body bytes.Buffer
	if r.body != nil {
		if err := json.NewEncoder(&body).Encode(r.body); err != nil {
			return nil, err
		}
	}
	target := url.URL{Scheme: "http", Host: "docker", Path: r.path, RawQuery: r.query.Encode()}
	question, err := http.NewRequestWithContext(ctx, r.method, target.String(), &body)
	if err != nil {
		return nil, err
	}
	question.Header.Set("Content-Type", "application/json")
	if r.login != "" {
		question.Header.Set("X-Registry-Auth", r.login)
	}
	answer, err := c.http.Do(question)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if answer.StatusCode < http.StatusBadRequest {
		return answer.Body, nil
	}
	refused := &refusal{status: answer.StatusCode}
	_ = c.decode(answer.Body, refused) // then the status says what there is to say
	refused.Message = cmp.Or(refused.Message, "Docker at "+c.address+" answers "+answer.Status)
	if refused.status == http.StatusBadRequest {
		c.api.Store(0) // it may have been upgraded between two calls
	}
	return nil, refused
}

func (c *Client) unreachable(cause error) error {
	c.api.Store(0)
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause) // the layers above only repeat the address
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.address, cause)
}

func filter(key, value string) string {
	data, _ := json.Marshal(map[string][]string{key: {value}}) // strings always encode
	return string(data)
}
