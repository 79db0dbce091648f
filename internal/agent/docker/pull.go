package docker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/berth/berth/internal/support/retry"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	moby "github.com/moby/moby/client"
)

const (
	progressEvery = 250 * time.Millisecond
	pullTries     = 3
	pullPause     = 2 * time.Second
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
	if _, err := reference.ParseAnyReference(image); err != nil {
		return fmt.Errorf("%q is not an image's name; write it like example/train:1", image)
	}
	_, err := call(ctx, i.Client, inspectImage, image, struct{}{})
	if statusOf(err) != http.StatusNotFound {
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

func inspectImage(api *moby.Client, ctx context.Context, image string, _ struct{}) (moby.ImageInspectResult, error) {
	return api.ImageInspect(ctx, image)
}

func (i *Images) pull(ctx context.Context, image string, tell func(string)) error {
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return fmt.Errorf("pull %s: %w", image, err)
	}
	host := reference.Domain(name)
	// A public image needs no login, so trouble with one counts only if the pull fails.
	login, loginErr := findLogin(ctx, i.Logins, host)
	try := func() error { return i.pullOnce(ctx, image, login, tell) }
	err = retry.Do(ctx, mayPass, pullPause, try, backoff.WithMaxTries(pullTries))
	switch {
	case err == nil || errors.Is(err, ErrUnreachable):
		return err
	case loginErr != nil:
		return fmt.Errorf("pull %s: %w (the node's login for %s could not be had: %w)", image, err, host, loginErr)
	case login == registry.AuthConfig{}:
		return fmt.Errorf("pull %s: %w (the node has no login for %s)", image, err, host)
	}
	return fmt.Errorf("pull %s: %w", image, err)
}

// mayPass is true of an error of the daemon or the registry, and false of a fault in the request.
func mayPass(err error) bool {
	status := statusOf(err)
	isRequestsFault := status != 0 && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
	return !errors.Is(err, ErrUnreachable) && !isRequestsFault
}

func (i *Images) pullOnce(ctx context.Context, image string, login registry.AuthConfig, tell func(string)) error {
	encoded, err := authconfig.Encode(login)
	if err != nil {
		return err
	}
	pulling, err := call(ctx, i.Client, (*moby.Client).ImagePull, image, moby.ImagePullOptions{RegistryAuth: encoded})
	if err != nil {
		return err
	}
	progress := layers{}
	for message, err := range pulling.JSONMessages(ctx) {
		if err != nil {
			return unreachable(i.Client.address, err)
		} else if message.Error != nil {
			return message.Error
		}
		tell(progress.after(message))
	}
	return nil
}
