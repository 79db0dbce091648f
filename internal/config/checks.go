package config

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/berth/berth/internal/document"
)

// This file has the checks that several kinds of backend need for their settings.

// DNSLabel is the pattern of a name that can be part of a host name.
const (
	DNSLabel       = `[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`
	DNSLabelAdvice = "use up to 63 of a-z, 0-9 and -, with no - at either end"
)

// Matches reports whether all of a text matches a pattern. It compiles the pattern on each call, so that
// a command which reads no settings pays nothing at its start.
func Matches(pattern, text string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(text)
}

// CheckURL adds a problem unless a text is empty or an HTTP URL.
func CheckURL(ps *document.Problems, field, text string) {
	if text == "" {
		return
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
		ps.Add(field, "%.80q is not a URL; write it like https://host/path", text)
	}
}

// ResolvePath checks a file's path, and returns it joined to folder if it is relative.
func ResolvePath(ps *document.Problems, field, folder, path string) string {
	if strings.HasPrefix(path, "~") {
		ps.Add(field, "no shell reads this file, so ~ is not the home folder; write the full path")
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}
