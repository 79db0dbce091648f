package netaddr

import (
	"net"
	"strings"
	"testing"
)

func TestSplit(t *testing.T) {
	for address, want := range map[string]string{
		"4222": "127.0.0.1 4222", "0": "127.0.0.1 0", "localhost:80": "localhost 80", "[::1]:0": "::1 0", ":4222": " 4222",
		"": "", "localhost": "", "65536": "", "-1": "", "::1": "", "127.0.0.1:": "", "nats://127.0.0.1:4222": "",
	} {
		host, port, err := Split("--listen", address)
		if (err != nil) != (want == "") || (err == nil && host+" "+port != want) {
			t.Errorf("%q: got %q, %q and %v; want %q", address, host, port, err, want)
		}
	}
}

func TestPortZeroTakesThePreviousPortIfItIsFree(t *testing.T) {
	open := func(previousURL string) net.Listener {
		t.Helper()
		listener, err := Listen("--http", "0", previousURL)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	first := open("")
	url := URL("http", first.Addr())
	if other := URL("http", open(url).Addr()); other == url {
		t.Errorf("both listen on %s", url)
	}
	if _, err := Listen("--http", first.Addr().String(), ""); err == nil || !strings.Contains(err.Error(), "is in use; choose another with --http") {
		t.Errorf("a port in use gave %v", err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	if again := URL("http", open(url).Addr()); again != url {
		t.Errorf("got %s, want %s again", again, url)
	}
}

func TestAddressesForOthers(t *testing.T) {
	at := func(ip string) *net.TCPAddr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 7} }
	for _, c := range [][2]string{
		{URL("nats", at("0.0.0.0")), "nats://127.0.0.1:7"},
		{URL("nats", at("::")), "nats://127.0.0.1:7"},
		{URL("http", at("::1")), "http://[::1]:7"},
		{Advertised(at("192.0.2.7")), "192.0.2.7"},
		{Advertised(nil), "127.0.0.1"},
		{Advertised((*net.TCPAddr)(nil)), "127.0.0.1"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
	if ip := net.ParseIP(Advertised(at("0.0.0.0"))); ip == nil || ip.IsUnspecified() {
		t.Errorf("listening everywhere advertises %v", ip)
	}
}
