package stack

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"syscall"
)

// The addresses on which a stack listens unless it is told otherwise.
const (
	DefaultListen = "127.0.0.1:4222"
	DefaultHTTP   = "127.0.0.1:8422"
)

// SplitAddress reads a flag's HOST:PORT, or a port alone, which is on loopback.
func SplitAddress(flag, address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		host, port = "127.0.0.1", address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", "", fmt.Errorf("%s %q is not an address; write it as HOST:PORT, like 127.0.0.1:0, with a port up to 65535", flag, address)
	}
	return host, port, nil
}

// listen, for port 0, first tries the port of the previous URL, so that agents and clients
// find a restarted stack again.
func listen(flag, address, previousURL string) (net.Listener, error) {
	host, port, err := SplitAddress(flag, address)
	if err != nil {
		return nil, err
	}
	address = net.JoinHostPort(host, port)
	if previous, err := url.Parse(previousURL); err == nil && port == "0" && previous.Port() != "" {
		if listener, err := net.Listen("tcp", net.JoinHostPort(host, previous.Port())); err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use; choose another with %s, where port 0 takes any that is free", address, flag)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// urlOf is how a process on this machine reaches an address.
func urlOf(scheme string, address net.Addr) string {
	reachable := *address.(*net.TCPAddr)
	if reachable.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	return scheme + "://" + reachable.String()
}

// advertised picks the address that other nodes are told, given the one that this process
// listens on or connects from.
func advertised(local net.Addr) string {
	tcp, ok := local.(*net.TCPAddr)
	if ok && tcp != nil && !tcp.IP.IsUnspecified() {
		return tcp.IP.String()
	}
	if ok && tcp != nil {
		if ip := firstOuterIP(); ip != nil {
			return ip.String()
		}
	}
	return "127.0.0.1"
}

func firstOuterIP() net.IP {
	interfaces, _ := net.Interfaces() // without them, loopback is all there is
	for _, candidate := range interfaces {
		bridge := strings.HasPrefix(candidate.Name, "docker") || strings.HasPrefix(candidate.Name, "virbr") || strings.HasPrefix(candidate.Name, "br-")
		if candidate.Flags&net.FlagRunning == 0 || bridge {
			continue
		}
		addresses, _ := candidate.Addrs()
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
				return network.IP
			}
		}
	}
	return nil
}
