package natsserver

import (
	"net"
	"strings"
	"testing"

	"github.com/berth/berth/internal/support/netaddr"
)

func FuzzAddressesAndServers(f *testing.F) {
	for _, seed := range []string{"4222", "[::1]:0", "host:65536", "c=10.0.0.3:4222:6222", "c=[2001:db8::1]:4222:6222", "c=a,b:1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if host, port, err := netaddr.Split("--listen", text); err == nil {
			if againHost, againPort, err := netaddr.Split("--listen", net.JoinHostPort(host, port)); err != nil || againHost != host || againPort != port {
				t.Errorf("%q and %q read back as %q and %q, %v", host, port, againHost, againPort, err)
			}
		}
		servers, err := PlanCluster([]string{"a=10.0.0.1:1:2", "b=10.0.0.2:1:2", text}, "folder")
		if err != nil {
			return
		}
		if urls := URLs(servers); strings.Count(urls, ",") != 2 || strings.Count(servers[2].ConfigFile, "/") != 1 {
			t.Errorf("got the URLs %q and the file %q", urls, servers[2].ConfigFile)
		}
	})
}

func TestASlipInAClusterIsNamed(t *testing.T) {
	for third, want := range map[string]string{
		"c=127.0.0.1:5": "is not NAME=HOST:PORT:ROUTE_PORT", "c": "is not NAME", "../c=127.0.0.1:5:6": "is not NAME",
		"c=127.0.0.1:5:x": "needs ports", "a=127.0.0.1:5:6": "has a twice", "c=127.0.0.1:5:2": "has 127.0.0.1:2 twice", "": "three times",
	} {
		_, err := PlanCluster(strings.Fields("a=127.0.0.1:1:2 b=127.0.0.1:3:4 "+third), "conf")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", third, err, want)
		}
	}
}
