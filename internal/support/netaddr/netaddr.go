// Package netaddr reads the addresses that flags give, listens on them, and says how others reach this machine.
package netaddr

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Split reads a flag's HOST:PORT, or a port alone, which is on loopback.
func Split(flag, address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		host = "127.0.0.1"
		port = address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", "", fmt.Errorf("%s %q is not an address; write it as HOST:PORT, like 127.0.0.1:0, "+
			"with a port up to 65535", flag, address)
	}
	return host, port, nil
}

// Listen opens the address of a flag. For port 0 it first tries the port of the previous URL, so that
// agents and clients find a restarted stack again.
func Listen(flag, address, previousURL string) (net.Listener, error) {
	host, port, err := Split(flag, address)
	if err != nil {
		return nil, err
	}
	address = net.JoinHostPort(host, port)
	previous, err := url.Parse(previousURL)
	if err == nil && port == "0" && previous.Port() != "" {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, previous.Port()))
		if err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use; choose another with %s, where port 0 takes any that is free",
			address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// Local is the HOST:PORT at which a process on this machine reaches a listener.
func Local(address net.Addr) string {
	reachable := *address.(*net.TCPAddr)
	if reachable.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	return reachable.String()
}

// URL is Local with a scheme.
func URL(scheme string, address net.Addr) string { return scheme + "://" + Local(address) }

// IsLoopback reports whether only this machine can reach a host.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// Advertised picks the address that other nodes are told, given the one that this process
// listens on or connects from.
func Advertised(local net.Addr) string {
	tcp, ok := local.(*net.TCPAddr)
	if !ok || tcp == nil {
		return "127.0.0.1"
	}
	if !tcp.IP.IsUnspecified() {
		return tcp.IP.String()
	}
	ip := firstOuterIP()
	if ip != nil {
		return ip.String()
	}
	return "127.0.0.1"
}

func firstOuterIP() net.IP {
	interfaces, _ := net.Interfaces() // without them, loopback is all there is
	for _, candidate := range interfaces {
		if candidate.Flags&net.FlagRunning == 0 || isBridge(candidate.Name) {
			continue
		}
		addresses, _ := candidate.Addrs()
		for _, address := range addresses {
			network, ok := address.(*net.IPNet)
			if ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
				return network.IP
			}
		}
	}
	return nil
}

func isBridge(name string) bool {
	return strings.HasPrefix(name, "docker") || strings.HasPrefix(name, "virbr") || strings.HasPrefix(name, "br-")
}

// MachineNames lists this machine's name and addresses.
func MachineNames() []string {
	names := []string{"localhost", "127.0.0.1", "::1"}
	if name, err := os.Hostname(); err == nil {
		names = append(names, name)
	}
	addresses, _ := net.InterfaceAddrs() // without them, loopback is all there is
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			names = append(names, network.IP.String())
		}
	}
	return names
}
