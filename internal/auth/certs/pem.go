package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/support/disk"
)

// AuthorityFile is the name of the file with the certificate that clients trust, in a home or an agent's folder.
const AuthorityFile = "ca.pem"

func encodePair(pair tls.Certificate) (certificate, key string, err error) {
	private, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	return certificate, key, err
}

// Read returns the certificates of a file in PEM, without any key that is in the same file.
// Without a path there are none.
func Read(path string) (certificates string, err error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates += string(pem.EncodeToMemory(block))
		}
	}
	if certificates == "" {
		return "", fmt.Errorf("%s has no certificate in PEM", path)
	}
	return certificates, nil
}

// Save writes certificates to a file and returns its absolute path. If there are none, it does neither.
func Save(path, certificates string) (string, error) {
	if certificates == "" {
		return "", nil
	}
	if err := disk.EnsureText(path, certificates); err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// CopyAuthority copies the certificates of a file, if there is one, to a folder's AuthorityFile.
func CopyAuthority(path, folder string) error {
	certificates, err := Read(path)
	if err == nil {
		_, err = Save(filepath.Join(folder, AuthorityFile), certificates)
	}
	return err
}
