package stack

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/support/disk"
)

const (
	// authorityFile is the certificate that clients trust.
	authorityFile = "ca.pem"
	authorityLife = 20 * 365 * 24 * time.Hour
	// certificateLife is the longest that macOS takes. Each start issues a new one.
	certificateLife = 820 * 24 * time.Hour
	// clockSlack lets in a host whose clock is behind.
	clockSlack = 24 * time.Hour
)

// authority is the certificate authority of a home.
type authority struct {
	tls.Certificate
	path string // of its certificate alone
}

// openAuthority makes one if the home has none.
func openAuthority(home string) (a authority, err error) {
	unlock, err := lockHome(home)
	if err != nil {
		return a, err
	}
	defer unlock()
	path := filepath.Join(home, "authority.json")
	stored := struct {
		Version     int    `json:"version"`
		Certificate string `json:"certificate"`
		Key         string `json:"key"`
	}{Version: disk.Version}
	err = disk.Read(path, &stored)
	if errors.Is(err, fs.ErrNotExist) {
		a.Certificate, err = sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "berth authority"}, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, authorityLife, nil)
		if err == nil {
			stored.Certificate, stored.Key, err = encodePair(a.Certificate)
		}
		if err == nil {
			err = disk.Write(path, stored)
		}
	}
	if err != nil {
		return a, err
	}
	a.Certificate, err = tls.X509KeyPair([]byte(stored.Certificate), []byte(stored.Key))
	if err != nil {
		return a, fmt.Errorf("%s is damaged: %w", path, err)
	}
	a.path, err = saveCertificates(filepath.Join(home, authorityFile), stored.Certificate)
	return a, err
}

// issue makes a certificate for a server, which in a cluster is also its peers' client.
func (a authority) issue(names []string) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "berth"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ip := net.ParseIP(name); ip != nil {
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
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSlack), time.Now().Add(life)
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

func encodePair(pair tls.Certificate) (certificate, key string, err error) {
	private, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})), err
}

// readCertificates leaves out any key that is in the same file. Without a path there are none.
func readCertificates(path string) (certificates string, err error) {
	if path == "" {
		return "", nil
	}
	rest, err := os.ReadFile(path)
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates += string(pem.EncodeToMemory(block))
		}
	}
	if err == nil && certificates == "" {
		err = fmt.Errorf("%s has no certificate in PEM", path)
	}
	return certificates, err
}

// saveCertificates returns the file's absolute path, or nothing if there are no certificates.
func saveCertificates(path, certificates string) (string, error) {
	if certificates == "" {
		return "", nil
	}
	if err := replaceFile(path, certificates); err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// replaceFile never leaves half a file for a reader.
func replaceFile(path, text string) error {
	if written, err := os.ReadFile(path); err == nil && string(written) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return disk.WriteBytes(path, []byte(text))
}
