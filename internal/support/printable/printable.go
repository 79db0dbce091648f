// Package printable keeps users' text from steering a terminal.
package printable

import (
	"strings"
	"unicode"
)

// Steers reports whether a character would change how a terminal shows other text.
func Steers(r rune) bool {
	return unicode.IsControl(r) || (r > unicode.MaxLatin1 && unicode.Is(unicode.Bidi_Control, r))
}

// Line replaces each such character.
func Line(text string) string { return replacing(Steers, text) }

// Lines is Line for text whose own layout has line ends and tabs.
func Lines(text string) string {
	return replacing(func(r rune) bool { return Steers(r) && r != '\n' && r != '\t' }, text)
}

func replacing(unwanted func(rune) bool, text string) string {
	return strings.Map(func(r rune) rune {
		if unwanted(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
