package console

import (
	"regexp"

	"github.com/berth/berth/internal/jobspec"
)

// zsh expands a word that begins with =.
var plainWord = regexp.MustCompile(`^[\w.:/,@-][\w.:/,@=+%-]*$`)

// ShellWord quotes a word only if a shell would not read it back as it is.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return jobspec.ShellQuote(word)
}
