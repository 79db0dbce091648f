package vault

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Seal encrypts a value that is to be stored under a key, here or in another bucket.
func (v *Vault) Seal(key string, value []byte) []byte {
	return v.cipher.Seal([]byte{sealVersion}, nil, value, []byte(key))
}

// Unseal undoes Seal. What names the value in an error.
func (v *Vault) Unseal(key string, sealed []byte, what string) ([]byte, error) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, fmt.Errorf("%s %w: a newer berth stored it", what, ErrUnreadable)
	}
	value, err := v.cipher.Open(nil, nil, sealed[1:], []byte(key))
	if err != nil {
		return nil, fmt.Errorf("%s %w: it was stored under another key; "+
			"intake, the launcher and the gateway need the same BERTH_SECRET_KEY", what, ErrUnreadable)
	}
	return value, nil
}

// Name is the same for equal texts, and tells nothing of them to anyone without the key.
func (v *Vault) Name(text string) string {
	mac := hmac.New(sha256.New, v.namingKey)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}
