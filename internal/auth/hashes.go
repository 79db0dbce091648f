package auth

import (
	"crypto/sha256"
	"encoding/hex"

	"golang.org/x/crypto/bcrypt"

	"github.com/berth/berth/pkg/events"
)

// A password or a token has at least the 128 bits of rand.Text, and at most what bcrypt reads.
const (
	shortestSecret = 26
	longestSecret  = 72
)

func checkSecrets(secrets ...string) error {
	for _, secret := range secrets {
		if len(secret) < shortestSecret || len(secret) > longestSecret {
			return Refuse(events.CodeInvalid, "a password or a token is %d to %d random characters",
				shortestSecret, longestSecret)
		}
	}
	return nil
}

// hashPassword uses bcrypt, the one hash that NATS checks, at its lowest cost: generated
// passwords are too long to guess, and a server checks every connection again at each reload.
func hashPassword(password string) (string, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	return string(hash), err
}

// PasswordMatches reports whether a hash in the directory is that of a password.
func PasswordMatches(hash, password string) bool {
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) == nil
}

// digest is the hash of a token. Unlike that of a password it has no salt, so a token can be looked up by it.
func digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
