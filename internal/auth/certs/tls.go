// Package certs gives a stack's listeners TLS, with the operator's certificate or with one from a certificate
// authority that berth keeps in the home. Read tls.go first.
package certs

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/netaddr"
	"github.com/berth/berth/pkg/client"
)

// Options are a process's flags for TLS.
type Options struct {
	// Generate has berth make a certificate, under an authority of its own in BERTH_HOME.
	Generate bool
	// Cert and Key are the operator's files. CA is what clients check them against, unless the system knows that.
	Cert, Key, CA string
	// Off allows listening beyond loopback in the clear.
	Off bool
	// Names are those by which others reach this machine. The first goes into printed tokens.
	Names []string
}

// Enabled reports whether the options ask for TLS.
func (o Options) Enabled() bool { return o.Generate || o.Cert != "" }

// Check refuses options that contradict each other, and addresses beyond loopback in the clear.
func (o Options) Check(addresses ...string) error {
	switch {
	case (o.Cert == "") != (o.Key == ""), o.CA != "" && o.Cert == "":
		return errors.New("--tls-cert and --tls-key go together, and --tls-ca with them")
	case o.Off && o.Enabled():
		return errors.New("--no-tls cannot go with --tls or --tls-cert")
	}
	for _, name := range o.Names {
		if net.ParseIP(name) == nil && !isHostName(name) {
			return fmt.Errorf("--public-name %q is neither a host's name nor an IP address", name)
		}
	}
	for _, address := range addresses {
		host, _, err := netaddr.Split("", address)
		if err == nil && !netaddr.IsLoopback(host) && !o.Enabled() && !o.Off {
			return fmt.Errorf("%s is beyond loopback, where credentials and secrets would cross the network "+
				"in the clear; add --tls for a certificate of berth's own, --tls-cert and --tls-key for yours, "+
				"or --no-tls", address)
		}
	}
	return nil
}

func isHostName(name string) bool {
	return name != "" && strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789.-_") == ""
}

// TLS is Options put into effect.
type TLS struct {
	// Config is nil without TLS.
	Config *tls.Config
	// AuthorityPath is the file that clients are to trust. It is empty if their system's authorities will do.
	AuthorityPath string

	options Options
	issuer  *authority // nil unless berth makes the certificate
}

// Open loads or makes the certificate.
func (o Options) Open(home string) (TLS, error) {
	t := TLS{options: o}
	if !o.Enabled() {
		return t, nil
	}
	var certificate tls.Certificate
	var err error
	if o.Cert != "" {
		certificate, err = t.loadOperators()
	} else {
		certificate, err = t.generate(home)
	}
	t.Config = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return t, err
}

func (t *TLS) loadOperators() (tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(t.options.Cert, t.options.Key)
	if err != nil {
		return certificate, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	if _, err := Read(t.options.CA); err != nil || t.options.CA == "" {
		return certificate, err
	}
	t.AuthorityPath, err = filepath.Abs(t.options.CA)
	return certificate, err
}

func (t *TLS) generate(home string) (_ tls.Certificate, err error) {
	t.issuer, err = openAuthority(home)
	if err != nil {
		return tls.Certificate{}, err
	}
	t.AuthorityPath = t.issuer.path
	return t.issuer.issue(append(netaddr.MachineNames(), t.options.Names...))
}

// URL returns a listener's URL for this machine, with the plain or the secure scheme. It also returns the host for
// other machines, if they can reach the listener.
func (t TLS) URL(plain, secure string, address net.Addr) (url, publicHost string) {
	if len(t.options.Names) > 0 {
		publicHost = t.options.Names[0]
	} else if !address.(*net.TCPAddr).IP.IsLoopback() {
		publicHost = netaddr.Advertised(address)
	}
	if t.Config == nil {
		return netaddr.URL(plain, address), publicHost
	}
	// An operator's certificate may be for a name alone, which must then stand in for an address.
	leaf := t.Config.Certificates[0].Leaf
	certified := ""
	if len(leaf.DNSNames) > 0 && !strings.HasPrefix(leaf.DNSNames[0], "*") {
		certified = leaf.DNSNames[0]
	}
	if publicHost != "" && leaf.VerifyHostname(publicHost) != nil {
		publicHost = cmp.Or(certified, publicHost)
	}
	local, port, _ := net.SplitHostPort(netaddr.Local(address))
	if leaf.VerifyHostname(local) != nil {
		local = cmp.Or(publicHost, certified, local)
	}
	return secure + "://" + net.JoinHostPort(local, port), publicHost
}

// ListenHTTP opens the gateway's listener. See netaddr.Listen.
func (t TLS) ListenHTTP(address, previousURL string) (net.Listener, error) {
	listener, err := netaddr.Listen("--http", address, previousURL)
	if err == nil && t.Config != nil {
		listener = tls.NewListener(listener, t.Config)
	}
	return listener, err
}

// RecordHTTP tells a client how to reach the gateway's listener.
func (t TLS) RecordHTTP(config *client.Config, address net.Addr) {
	config.HTTPURL, config.PublicHTTPHost = t.URL("http", "https", address)
	config.HTTPCA = t.AuthorityPath
}

// Files are the absolute paths that a NATS server's settings need for TLS. CA may be empty.
type Files struct{ Cert, Key, CA string }

// FilesFor returns the files for a server that runs by itself. The operator's stay in place, where whatever renews
// them will find them. Otherwise it issues a certificate for the hosts, into files whose paths begin with base.
func (t TLS) FilesFor(base string, hosts []string) (Files, error) {
	if t.issuer == nil {
		certificate, certErr := filepath.Abs(t.options.Cert)
		key, keyErr := filepath.Abs(t.options.Key)
		return Files{certificate, key, t.AuthorityPath}, errors.Join(certErr, keyErr)
	}
	base, err := filepath.Abs(base)
	if err != nil {
		return Files{}, err
	}
	pair, err := t.issuer.issue(slices.Concat(hosts, t.options.Names, []string{"localhost", "127.0.0.1"}))
	if err != nil {
		return Files{}, err
	}
	certificate, key, err := encodePair(pair)
	if err != nil {
		return Files{}, err
	}
	trusted, err := Read(t.AuthorityPath)
	if err != nil {
		return Files{}, err
	}
	files := Files{Cert: base + ".cert.pem", Key: base + ".key.pem", CA: base + ".ca.pem"}
	return files, errors.Join(
		disk.EnsureText(files.Key, key),
		disk.EnsureText(files.Cert, certificate),
		disk.EnsureText(files.CA, trusted),
	)
}
