//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/berth/berth/internal/agent/docker/dockertest"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

const registryUser, registryPassword = "user-a", "only:for-this-test"

// registry is a real one that wants a login, behind a proxy that can hold a download up.
type registry struct {
	host string
	// While held is locked, a large download stops after its first MBs.
	held      sync.RWMutex
	manifests atomic.Int32 // how many have been fetched
}

func startRegistry(h dockerHost) *registry {
	t, socket := h.t, filepath.Join(h.Temp, "registry.sock")
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	server := exec.Command(need(t, "docker-registry"), "serve", h.Write("registry.yaml", fmt.Sprintf(`version: 0.1
storage: {filesystem: {rootdirectory: %q}}
http: {net: unix, addr: %q}
auth: {htpasswd: {realm: test, path: %q}}
`, h.Temp, socket, h.Write("htpasswd", registryUser+":"+string(hash)))))
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill() // it may have ended
		_ = server.Wait()         // it reports the signal
	})
	h.AwaitFile(socket)

	listener := h.daemon.Listen()
	r := &registry{host: listener.Addr().String()}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host})
	proxy.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { // until the listener closes
			if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/manifests/") {
				r.manifests.Add(1)
			}
			proxy.ServeHTTP(&heldWriter{ResponseWriter: w, held: &r.held}, request)
		}))
	}()
	return r
}

type heldWriter struct {
	http.ResponseWriter
	held    *sync.RWMutex
	written int
}

func (w *heldWriter) Write(data []byte) (int, error) {
	w.written += len(data)
	if w.written > 4<<20 {
		w.held.RLock()
		defer w.held.RUnlock()
	}
	return w.ResponseWriter.Write(data)
}

func TestImagesArePulled(t *testing.T) {
	t.Parallel()
	h := newDockerHost(t, dockertest.Start(t))
	r := startRegistry(h)
	image, filler := r.host+"/team/train", make([]byte, 8<<20)
	_, _ = rand.Read(filler) // it never fails
	h.daemon.Build(image, "FROM "+dockertest.Image+"\nCOPY filler /", map[string]string{"filler": h.Write("filler", string(filler))})
	h.daemon.Docker("login", "--username", registryUser, "--password", registryPassword, r.host)
	h.daemon.Docker("push", image)
	h.daemon.Docker("rmi", image)
	logins := filepath.Join(h.Getenv("DOCKER_CONFIG"), "config.json")
	h.Home = h.With("PATH=" + h.Work + ":" + h.Getenv("PATH"))
	h.up()

	h.step("without a login the pull fails, and says so", func(t *testing.T, h dockerHost) {
		h.expectEnd(h.Submit("--image", image, "--", "true"), events.CodeImagePull, image, "no login for "+r.host)
	})

	h.step("a gang shares one pull, and its status shows how far that is", func(t *testing.T, h dockerHost) {
		h.Write(logins, h.Read(filepath.Join(h.daemon.Logins(), "config.json")))
		r.manifests.Store(0)
		r.held.Lock()
		release := sync.OnceFunc(r.held.Unlock)
		defer release()
		id := h.Submit("--image", image, "--nodes", "4", "--", "ls", "/filler")
		berthtest.Await(t, "the status to show the pull", func() bool {
			status := h.OK("status", id)
			return strings.Contains(status, "pulling "+image+": 2 of 3 layers done")
		})
		release()
		h.OK("wait", id)
		h.run(0, "--image", image, "--", "true")
		if fetched := r.manifests.Load(); fetched != 1 {
			t.Errorf("the manifest was fetched %d times", fetched)
		}
		h.daemon.Docker("rmi", image)
	})

	h.step("a pull can be cancelled", func(t *testing.T, h dockerHost) {
		r.held.Lock()
		defer r.held.Unlock()
		id := h.Submit("--image", image, "--", "true")
		berthtest.Await(t, "the status to show the pull", func() bool { return strings.Contains(h.OK("status", id), "pulling") })
		h.OK("cancel", id)
		h.expectEnd(id, events.CodeCancelled)
	})

	h.step("a credential helper gives the login", func(t *testing.T, h dockerHost) {
		h.Write(logins, fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, r.host))
		h.expectEnd(h.Submit("--image", image+":2", "--", "true"), events.CodeImagePull, "docker-credential-test", "not found")
		helper := h.Write("docker-credential-test", fmt.Sprintf("#!/bin/sh\n[ $(cat) = %s ] && echo '{\"Username\": %q, \"Secret\": %q}'", r.host, registryUser, registryPassword))
		if err := os.Chmod(helper, 0o700); err != nil {
			t.Fatal(err)
		}
		h.run(0, "--image", image, "--", "true")
		h.expectEnd(h.Submit("--image", image+":2", "--", "true"), events.CodeImagePull, image+":2", "not found")
	})

	h.expectNothingLeft()
}
