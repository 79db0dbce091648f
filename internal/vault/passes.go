package vault

import (
	"encoding/base64"
	"strings"
	"time"
)

// passLife is enough to open a link, and leaves nothing of use in a browser's history.
const passLife = 5 * time.Minute

const passPrefix = "pass."

// Pass seals a token for a while. Any gateway can open it, and nothing is stored.
func (v *Vault) Pass(token string, now time.Time) string {
	return passPrefix + base64.RawURLEncoding.EncodeToString(v.seal(passPrefix, now.Add(passLife).Format(time.RFC3339)+" "+token))
}

// OpenPass returns the token in a pass that is genuine and has not expired.
func (v *Vault) OpenPass(pass string, now time.Time) (token string, valid bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(pass, passPrefix))
	if err != nil || len(sealed) == 0 {
		return "", false
	}
	text, _ := v.cipher.Open(nil, nil, sealed[1:], []byte(passPrefix)) // a forged one then has no time
	until, token, _ := strings.Cut(string(text), " ")
	if expiry, err := time.Parse(time.RFC3339, until); err != nil || now.After(expiry) {
		return "", false
	}
	return token, true
}
