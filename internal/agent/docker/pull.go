package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	progressEvery = 250 * time.Millisecond
	pullTries     = 3
	pullPause     = 2 * time.Second
)

var (
	// imageName is looser than Docker, and only keeps a name from meaning more as part of a URL's path.
	imageName = regexp.MustCompile(`^[\w\[][\w.:@+\[\]-]*(/\w[\w.:@+-]*)*$`)
	// lasting matches the causes that another try will not cure. Docker gives them no code.
	lasting = regexp.MustCompile(`(?i)denied|unauthorized|forbidden|auth credentials|not found|unknown|no matching manifest|invalid reference`)
)

// Images fetches images. Those who want the same one at the same time share a pull.
type Images struct {
	Client *Client
	// Logins is the folder of the config.json that docker login writes. It is read at each pull.
	Logins string

	mu    sync.Mutex
	pulls map[string]*pull
}

type pull struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	// Under the lock of Images.
	waiters  int
	progress string
}

// Ensure pulls an image unless the host has it, and meanwhile says how far that has come.
func (i *Images) Ensure(ctx context.Context, image string, doing func(string)) error {
	if !imageName.MatchString(image) {
		return fmt.Errorf("%q is not an image's name; write it like example/train:1", image)
	}
	if err := i.Client.call(ctx, request{method: http.MethodGet, path: "/images/" + image + "/json"}, nil); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	p := i.join(image)
	defer i.leave(image, p)
	for {
		i.mu.Lock()
		progress := p.progress
		i.mu.Unlock()
		doing("pulling " + image + progress)
		select {
		case <-p.done:
			return p.err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(progressEvery):
		}
	}
}

func (i *Images) join(image string) *pull {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.pulls == nil {
		i.pulls = map[string]*pull{}
	}
	if i.pulls[image] == nil {
		ctx, cancel := context.WithCancel(context.Background())
		p := &pull{cancel: cancel, done: make(chan struct{})}
		i.pulls[image] = p
		go func() {
			defer close(p.done)
			p.err = i.pull(ctx, image, func(progress string) {
				i.mu.Lock()
				defer i.mu.Unlock()
				p.progress = progress
			})
		}()
	}
	i.pulls[image].waiters++
	return i.pulls[image]
}

// leave ends a pull that nobody waits for.
func (i *Images) leave(image string, p *pull) {
	i.mu.Lock()
	defer i.mu.Unlock()
	p.waiters--
	if p.waiters == 0 {
		p.cancel()
		delete(i.pulls, image)
	}
}

func (i *Images) pull(ctx context.Context, image string, tell func(string)) error {
	registry := registryOf(image)
	// A public image needs no login, so trouble with one counts only if the pull fails.
	found, loginErr := findLogin(ctx, i.Logins, registry)
	for try := 1; ; try++ {
		err := i.pullOnce(ctx, image, found, tell)
		switch {
		case err == nil || errors.Is(err, ErrUnreachable):
			return err
		case try < pullTries && !lasting.MatchString(err.Error()):
		case loginErr != nil:
			return fmt.Errorf("pull %s: %w (the node's login for %s could not be had: %w)", image, err, registry, loginErr)
		case found == login{}:
			return fmt.Errorf("pull %s: %w (the node has no login for %s)", image, err, registry)
		default:
			return fmt.Errorf("pull %s: %w", image, err)
		}
		select {
		case <-time.After(time.Duration(try) * pullPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (i *Images) pullOnce(ctx context.Context, image string, as login, tell func(string)) error {
	// Without a tag, the daemon would pull them all.
	if !strings.ContainsAny(image[strings.LastIndexByte(image, '/')+1:], ":@") {
		image += ":latest"
	}
	body, err := i.Client.open(ctx, request{method: http.MethodPost, path: "/images/create", query: url.Values{"fromImage": {image}}, login: as.header()})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	progress := layers{}
	for decoder := json.NewDecoder(body); ; {
		var message pullMessage
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return i.Client.unreachable(err)
		case message.ErrorDetail.Message != "":
			return errors.New(message.ErrorDetail.Message)
		}
		tell(progress.after(message))
	}
}
