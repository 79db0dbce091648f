package vault

import (
	"encoding/base64"
	"strings"
	"time"
)

// signInLife is enough to open a link, and leaves nothing of use in a browser's history.
const signInLife = 5 * time.Minute

const signInPrefix = "pass."

// SealSignInToken wraps a user's bearer token for the link that signs a browser in to the dashboard. The API calls
// the result a pass. It expires soon, any gateway can open it, and nothing is stored.
func (v *Vault) SealSignInToken(token string, now time.Time) string {
	expiry := now.Add(signInLife).Format(time.RFC3339)
	return signInPrefix + base64.RawURLEncoding.EncodeToString(v.seal(signInPrefix, expiry+" "+token))
}

// OpenSignInToken returns the bearer token in a sign-in token that is genuine and has not expired.
func (v *Vault) OpenSignInToken(signIn string, now time.Time) (token string, valid bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(signIn, signInPrefix))
	if err != nil || len(sealed) == 0 {
		return "", false
	}
	text, err := v.cipher.Open(nil, nil, sealed[1:], []byte(signInPrefix))
	if err != nil {
		return "", false
	}
	until, token, _ := strings.Cut(string(text), " ")
	expiry, err := time.Parse(time.RFC3339, until)
	if err != nil || now.After(expiry) {
		return "", false
	}
	return token, true
}
