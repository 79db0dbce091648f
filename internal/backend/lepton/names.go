package lepton

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"
)

// A job's name is STEM-OWNER-KEY, in at most 35 of Lepton's 36 characters. The name alone says
// whose attempt it is, since Lepton may not keep labels.
const stemLength, ownerLength, keyLength = 16, 7, 10

// owner marks the jobs of one backend of one berth among all others in a workspace.
type owner string

func ownerOf(logID, backend string) owner { return owner(digest(ownerLength, logID, backend)) }

func keyOf(job string, attempt int) string { return digest(keyLength, job, fmt.Sprint(attempt)) }

func digest(length int, parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:length])
}

// infix is in the names of all its jobs.
func (o owner) infix() string { return "-" + string(o) + "-" }

func (o owner) jobName(name, key string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	stem := cmp.Or(strings.Join(words, "-"), "job")
	if stem[0] < 'a' {
		stem = "job-" + stem
	}
	return strings.TrimRight(stem[:min(len(stem), stemLength)], "-") + o.infix() + key
}

// keyIn returns the key of a job if it is this owner's, or else "". A copy that someone has renamed is not.
func (o owner) keyIn(job metadata) string {
	name := cmp.Or(job.Name, job.ID)
	at := strings.LastIndex(name, o.infix())
	if at < 0 {
		return ""
	}
	// An ID is the name and a few more characters.
	rest := name[at+len(o.infix()):]
	if len(rest) == keyLength || (len(rest) > keyLength && name == job.ID) {
		return rest[:keyLength]
	}
	return ""
}

// secretPrefix is followed by an attempt's key, an underscore and a number.
func (o owner) secretPrefix() string { return "berth_" + string(o) + "_" }
