package polling

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/eventlog/natstest"
)

func endpointFor(t *testing.T, credentials Credentials, handler http.HandlerFunc) *Endpoint {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &Endpoint{Base: server.URL, Credentials: credentials, Rate: rate.NewLimiter(rate.Inf, 1)}
}

func TestARequestIsSentAgainOnlyWithANewToken(t *testing.T) {
	file, requests := filepath.Join(t.TempDir(), "token"), make(chan string, 10)
	e := endpointFor(t, TokenFile(file), func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- string(body)
		switch r.Header.Get("Authorization") {
		case "Bearer good":
			_, _ = w.Write(body)
			return
		case "Bearer replaced":
			_ = os.WriteFile(file, []byte("good\n"), 0o600)
		case "Bearer redirected":
			http.Redirect(w, r, "/login", http.StatusFound)
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
	})
	for token, want := range map[string]struct {
		requests int
		cause    string
	}{"replaced": {2, ""}, "bad": {1, "401"}, "redirected": {1, "302"}, "": {0, "token alone"}, "two words": {0, "token alone"}} {
		natstest.Must(t, os.WriteFile(file, []byte(token), 0o600))
		var reply string
		err := e.Call(t.Context(), http.MethodPost, "/jobs", "body", &reply)
		if len(requests) != want.requests || (err == nil) != (want.cause == "") || (err == nil && reply != "body") || (err != nil && !strings.Contains(err.Error(), want.cause)) {
			t.Errorf("the token %q led to %d requests, the reply %q and the error %v", token, len(requests), reply, err)
		}
		for len(requests) > 0 {
			<-requests
		}
	}
	e.Credentials = func(context.Context, string) (string, error) { return "", nil }
	if err := e.Call(t.Context(), http.MethodGet, "/jobs", nil, nil); err == nil || len(requests) > 0 {
		t.Errorf("an empty token gave %v", err)
	}
}

func TestABusyServerIsLeftAlone(t *testing.T) {
	e := &Endpoint{Rate: rate.NewLimiter(rate.Inf, 1)}
	reply := func(status int, retryAfter string) {
		e.noteThrottling(&http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}})
	}
	reply(http.StatusTooManyRequests, "100")
	until := e.quietUntil
	for range 8 {
		reply(http.StatusServiceUnavailable, "")
	}
	reply(http.StatusOK, "")
	if e.quietUntil != until || e.delay != 250*time.Millisecond {
		t.Errorf("requests that were under way moved the pause by %s, and the back-off to %s", e.quietUntil.Sub(until), e.delay)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if e.wait(ctx) == nil {
		t.Error("a request may go during the pause")
	}
	e.quietUntil = time.Time{}
	reply(http.StatusTooManyRequests, "soon")
	if e.delay != 500*time.Millisecond {
		t.Errorf("the second back-off is %s", e.delay)
	}
}
