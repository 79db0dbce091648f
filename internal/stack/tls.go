package stack

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/pkg/client"
)

// TLSOptions say how a process's listeners are protected.
type TLSOptions struct {
	// Generate has berth make a certificate, under an authority of its own in BERTH_HOME.
	Generate bool
	// Cert and Key are the operator's files. CA is what clients check them against, unless the system knows that.
	Cert, Key, CA string
	// Off allows listening beyond loopback in the clear.
	Off bool
	// Names are those by which others reach this machine. The first goes into printed tokens.
	Names []string
}

func (o TLSOptions) enabled() bool { return o.Generate || o.Cert != "" }

// Check refuses options that contradict each other, and addresses beyond loopback in the clear.
func (o TLSOptions) Check(addresses ...string) error {
	switch {
	case (o.Cert == "") != (o.Key == ""), o.CA != "" && o.Cert == "":
		return errors.New("--tls-cert and --tls-key go together, and --tls-ca with them")
	case o.Off && o.enabled():
		return errors.New("--no-tls cannot go with --tls or --tls-cert")
	}
	for _, name := range o.Names {
		if net.ParseIP(name) == nil && (name == "" || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "") {
			return fmt.Errorf("--public-name %q is neither a host's name nor an IP address", name)
		}
	}
	for _, address := range addresses {
		if host, _, err := SplitAddress("", address); err == nil && !isLoopback(host) && !o.enabled() && !o.Off {
			return fmt.Errorf("%s is beyond loopback, where credentials and secrets would cross the network in the clear; "+
				"add --tls for a certificate of berth's own, --tls-cert and --tls-key for yours, or --no-tls", address)
		}
	}
	return nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// protection is TLSOptions put into effect. Without TLS it has no config.
type protection struct {
	config *tls.Config
	// authority is the path of what clients are to trust.
	authority string
	names     []string
}

func (o TLSOptions) open(home string) (p protection, err error) {
	p.names = o.Names
	var certificate tls.Certificate
	switch {
	case o.Cert != "":
		certificate, err = tls.LoadX509KeyPair(o.Cert, o.Key)
		if err != nil {
			return p, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		_, err = readCertificates(o.CA)
		if err == nil && o.CA != "" {
			p.authority, err = filepath.Abs(o.CA)
		}
	case o.Generate:
		var issuer authority
		issuer, err = openAuthority(home)
		if err == nil {
			p.authority = issuer.path
			certificate, err = issuer.issue(append(machineNames(), o.Names...))
		}
	default:
		return p, nil
	}
	p.config = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return p, err
}

func machineNames() []string {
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

// reach returns the URL of a listener for this machine, and the host for other machines if they can reach it.
func (p protection) reach(plain, secure string, address net.Addr) (url, publicHost string) {
	tcp := address.(*net.TCPAddr)
	if len(p.names) > 0 {
		publicHost = p.names[0]
	} else if !tcp.IP.IsLoopback() {
		publicHost = advertised(address)
	}
	if p.config == nil {
		return urlOf(plain, address), publicHost
	}
	local, port, _ := net.SplitHostPort(strings.TrimPrefix(urlOf("", address), "://"))
	// An operator's certificate may be for a name alone.
	leaf, named := p.config.Certificates[0].Leaf, ""
	if len(leaf.DNSNames) > 0 && !strings.HasPrefix(leaf.DNSNames[0], "*") {
		named = leaf.DNSNames[0]
	}
	if publicHost != "" && leaf.VerifyHostname(publicHost) != nil {
		publicHost = cmp.Or(named, publicHost)
	}
	if leaf.VerifyHostname(local) != nil {
		local = cmp.Or(publicHost, named, local)
	}
	return secure + "://" + net.JoinHostPort(local, port), publicHost
}

func (p protection) listenHTTP(address, previousURL string) (net.Listener, error) {
	listener, err := listen("--http", address, previousURL)
	if err == nil && p.config != nil {
		listener = tls.NewListener(listener, p.config)
	}
	return listener, err
}

func (p protection) recordHTTP(config *client.Config, address net.Addr) {
	config.HTTPURL, config.PublicHTTPHost = p.reach("http", "https", address)
	config.HTTPCA = p.authority
}
