package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/support/disk"
)

// KeyFile is the name of the home's file that has the authority with its key.
const KeyFile = "authority.json"

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// certificateLife is the longest that macOS takes. Each start issues a new certificate.
	certificateLife = 820 * 24 * time.Hour
	// clockSlack lets in a host whose clock is behind.
	clockSlack = 24 * time.Hour
)

// authority is the certificate authority of a home.
type authority struct {
	tls.Certificate
	path string // of its certificate alone
}

// storedAuthority is the content of KeyFile, in PEM.
type storedAuthority struct {
	Version     int    `json:"version"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// openAuthority makes one if the home has none.
func openAuthority(home string) (*authority, error) {
	unlock, err := disk.LockHome(home)
	if err != nil {
		return nil, err
	}
	defer unlock()
	path := filepath.Join(home, KeyFile)
	var stored storedAuthority
	err = disk.Read(path, &stored)
	if errors.Is(err, fs.ErrNotExist) {
		stored, err = createAuthority(path)
	}
	if err != nil {
		return nil, err
	}
	a := &authority{}
	a.Certificate, err = tls.X509KeyPair([]byte(stored.Certificate), []byte(stored.Key))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	a.path, err = Save(filepath.Join(home, AuthorityFile), stored.Certificate)
	return a, err
}

func createAuthority(path string) (storedAuthority, error) {
	stored := storedAuthority{Version: disk.Version}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "berth authority"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	pair, err := sign(template, authorityLife, nil)
	if err != nil {
		return stored, err
	}
	stored.Certificate, stored.Key, err = encodePair(pair)
	if err != nil {
		return stored, err
	}
	return stored, disk.Write(path, stored)
}

// issue makes a certificate for a server, which in a cluster is also its peers' client.
func (a *authority) issue(names []string) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "berth"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		ip := net.ParseIP(name)
		if ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return sign(template, certificateLife, &a.Certificate)
}

// sign makes a key and its certificate, which without an issuer signs itself.
func sign(template *x509.Certificate, life time.Duration, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.NotBefore = time.Now().Add(-clockSlack)
	template.NotAfter = time.Now().Add(life)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(signed)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key, Leaf: leaf}, err
}
