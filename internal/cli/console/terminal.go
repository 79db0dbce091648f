package console

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/berth/berth/internal/support/printable"
)

// printableJSON escapes the controls beyond ASCII's first 32, which JSON's encoder leaves as they are.
// They occur only in strings, so the values stay the same. Each write must be whole characters.
type printableJSON struct{ to io.Writer }

func (p printableJSON) Write(data []byte) (int, error) {
	var escaped []byte
	rest := data
	for {
		at := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && printable.Steers(r) })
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
