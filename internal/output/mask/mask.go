// Package mask hides a job's secrets and inherited variables in its output. It keeps every length, so
// offsets hold. It catches a value that is printed as it is, not one that a job has encoded.
package mask

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// A shorter value would be found all over ordinary text, so it is hidden only after its name.
	shortestSecret   = 4
	shortestVariable = 8
	// shortestPart is the least of a value that is hidden where a piece of output begins or ends in it.
	shortestPart = 6
)

// Mask is the values to hide. The zero value hides nothing.
type Mask struct {
	values [][]byte
	// named is NAME=VALUE of the short ones, with how much of each is the name.
	named        map[string]int
	fingerprints []Fingerprint
}

// Fingerprint recognises a value that is no longer kept, by its first bytes, its length and its digest.
type Fingerprint struct {
	Start  []byte `json:"start"`
	Length int    `json:"length"`
	Digest []byte `json:"digest"`
}

// FingerprintsOf returns what will find a secret once it has been erased.
func FingerprintsOf(secret string) (fingerprints []Fingerprint) {
	const longest = 4 << 10 // a longer piece would cost too much to look for
	for _, piece := range piecesOf(secret, shortestSecret) {
		piece = piece[:min(len(piece), longest)]
		digest := sha256.Sum256(piece)
		fingerprints = append(fingerprints, Fingerprint{piece[:3], len(piece), digest[:16]})
	}
	return fingerprints
}

// piecesOf has each line of a key on its own too, since a program may indent them or change their ends.
func piecesOf(value string, shortest int) (pieces [][]byte) {
	const mostLines = 128
	value = strings.TrimSpace(value)
	if len(value) >= shortest {
		pieces = append(pieces, []byte(value))
	}
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(line)
		if line != value && len(line) >= shortestVariable && len(pieces) < mostLines {
			pieces = append(pieces, []byte(line))
		}
	}
	return pieces
}

// AddFingerprints hides the values that had these fingerprints.
func (m *Mask) AddFingerprints(fingerprints []Fingerprint) {
	m.fingerprints = append(m.fingerprints, fingerprints...)
}

// AddSecret hides a secret's value.
func (m *Mask) AddSecret(name, value string) {
	m.values = append(m.values, piecesOf(value, shortestSecret)...)
	if value != "" && len(strings.TrimSpace(value)) < shortestSecret {
		m.hideAfterName(name, value)
	}
}

func (m *Mask) hideAfterName(name, value string) {
	if m.named == nil {
		m.named = map[string]int{}
	}
	m.named[name+"="+value] = len(name) + 1
}

var (
	soundsSecret = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)KEY|TOKEN|SECRET|PASS|CREDENTIAL|PRIVATE|(^|_)(PW|PIN|AUTH)($|_)|_PWD$`)
	})
	// isSetting finds a switch or a count, as in TOKENIZERS_PARALLELISM=false, whose value ordinary text has too.
	isSetting = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(\w+=(true|false|none|null)|\w*TOKENS\w*=\d{1,7})$`)
	})
	isHarmlessName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|TERM|COLORTERM|EDITOR|` +
			`CONDA_DEFAULT_ENV|BERTH_(TEAM|USER)|\w*PATH)$`)
	})
)

// AddVariable hides an inherited NAME=VALUE. Any may have a password in it, as a database's address does, so
// only what is plainly harmless stays: a path, which tracebacks are full of, the user's name, and short values.
func (m *Mask) AddVariable(entry string) {
	name, value, _ := strings.Cut(entry, "=")
	switch {
	case soundsSecret().MatchString(name) && isSetting().MatchString(entry):
		m.hideAfterName(name, value)
	case soundsSecret().MatchString(name):
		m.AddSecret(name, value)
	case !strings.HasPrefix(value, "/") && !isHarmlessName().MatchString(name):
		m.values = append(m.values, piecesOf(value, shortestVariable)...)
	}
}

// Apply returns text with a * for each hidden byte. Continues says that the text follows other text.
func (m *Mask) Apply(text []byte, continues bool) []byte {
	masked := slices.Clone(text)
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			if masked[i] != '\n' {
				masked[i] = '*'
			}
		}
	}
	for _, value := range m.values {
		for at := range occurrences(text, value, len(value)) {
			hide(at, at+len(value))
		}
		for length := min(len(value)-1, len(text)); length >= shortestPart; length-- {
			if bytes.HasSuffix(text, value[:length]) {
				hide(len(text)-length, len(text))
			}
			if continues && bytes.HasSuffix(value, text[:length]) {
				hide(0, length)
			}
		}
		if continues && len(text) >= shortestPart && bytes.Contains(value, text) {
			hide(0, len(text))
		}
	}
	for entry, nameLength := range m.named {
		for at := range occurrences(text, []byte(entry), len(entry)) {
			hide(at+nameLength, at+len(entry))
		}
	}
	for _, former := range m.fingerprints {
		for at := range occurrences(text, former.Start, 1) {
			end := at + former.Length
			if end > len(text) {
				break
			}
			digest := sha256.Sum256(text[at:end])
			if bytes.HasPrefix(digest[:], former.Digest) {
				hide(at, end)
			}
		}
	}
	return masked
}

// occurrences yields where text has a value, and after each looks on from so many bytes further.
func occurrences(text, value []byte, stride int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for from := 0; from < len(text); {
			found := bytes.Index(text[from:], value)
			if found < 0 || !yield(from+found) {
				return
			}
			from += found + stride
		}
	}
}
