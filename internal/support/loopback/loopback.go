// Package loopback finds ports for the servers of tests and benchmarks that cannot be told to take any.
package loopback

import (
	"net"
	"strconv"
)

// FreePorts returns different ports of 127.0.0.1 that were free a moment ago.
func FreePorts(count int) (ports []string, _ error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }() // held until then, so that no port comes twice
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
