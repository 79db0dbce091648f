package console

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// steers reports whether a character would change how a terminal shows other text.
func steers(r rune) bool {
	return unicode.IsControl(r) || (r > unicode.MaxLatin1 && unicode.Is(unicode.Bidi_Control, r))
}

// Printable keeps users' text from steering a terminal.
func Printable(text string) string { return replacing(steers, text) }

// PrintableLines is printable for text whose own layout has line ends and tabs.
func PrintableLines(text string) string {
	return replacing(func(r rune) bool { return steers(r) && r != '\n' && r != '\t' }, text)
}

func replacing(unwanted func(rune) bool, text string) string {
	return strings.Map(func(r rune) rune {
		if unwanted(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// printableJSON escapes the controls beyond ASCII's first 32, which JSON's encoder leaves as they are.
// They occur only in strings, so the values stay the same. Each write must be whole characters.
type printableJSON struct{ to io.Writer }

func (p printableJSON) Write(data []byte) (int, error) {
	var escaped []byte
	rest := data
	for {
		at := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && steers(r) })
		if at < 0 {
			break
		}
		r, size := utf8.DecodeRune(rest[at:])
		escaped = fmt.Appendf(append(escaped, rest[:at]...), `\u%04x`, r)
		rest = rest[at+size:]
	}
	if escaped != nil {
		rest = append(escaped, rest...)
	}
	if _, err := p.to.Write(rest); err != nil {
		return 0, err
	}
	return len(data), nil
}

func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// WidthOf is a terminal's, or the usual one if it does not say.
func WidthOf(terminal any) int {
	width, _, _ := term.GetSize(int(terminal.(*os.File).Fd()))
	return cmp.Or(width, 80)
}
