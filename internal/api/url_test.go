package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyAListMayBeRepeatedInAURL(t *testing.T) {
	read := func(query string) ([]byte, error) {
		return Events.Read(httptest.NewRequest(http.MethodGet, Events.Path+"?"+query, nil))
	}
	if data, err := read("type=job&type=node,gpu"); err != nil || string(data) != `{"types":["job","node","gpu"]}` {
		t.Errorf("got %s (%v)", data, err)
	}
	if data, err := read("node=a&node=b"); err == nil || !strings.Contains(err.Error(), "node is given 2 times") {
		t.Errorf("got %s (%v), want an error rather than a filter dropped", data, err)
	}
}
