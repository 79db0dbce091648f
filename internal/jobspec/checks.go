package jobspec

import (
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Bounds on the values in a spec.
const (
	MaxNameBytes   = 200
	MaxGPUsPerNode = 256
	maxPools       = 32
	maxChoices     = 32
	maxRetries     = 1000
	maxProcesses   = 256
	// MaxArgumentBytes is the most that Linux passes to a program in one argument or variable.
	MaxArgumentBytes = 128<<10 - 1
)

// Bounds on a spec's lists, far above real use. Intake and the matcher work through them for every job.
const (
	maxEntries   = 256
	maxVariables = 4096
	maxNodeNames = 10_000
	maxAfter     = 10_000
)

// CheckRange adds a problem unless a number is between low and high, both included.
func CheckRange(ps *document.Problems, field string, number, low, high int) {
	if number < low || number > high {
		ps.Add(field, "%d is out of range; give %d to %d", number, low, high)
	}
}

// CheckLabel adds a problem unless a text is short and safe to print.
func CheckLabel(ps *document.Problems, field, text string) {
	if len(text) > MaxNameBytes {
		ps.Add(field, "this is %d bytes long; shorten it to %d", len(text), MaxNameBytes)
	} else if strings.ContainsFunc(text, unicode.IsControl) {
		ps.Add(field, "%q has a line break or another control character; remove it", text)
	}
}

func checkNonEmpty(ps *document.Problems, field, text string) {
	if strings.TrimSpace(text) == "" {
		ps.Add(field, "this is empty; fill it in or remove it")
	}
	CheckLabel(ps, field, text)
}

func checkImage(ps *document.Problems, field, image string) {
	if strings.ContainsFunc(image, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		ps.Add(field, "%q is not an image's name; write it without spaces, like example/train:1", image)
	}
}

// CheckPath adds a problem unless a text is an absolute path.
func CheckPath(ps *document.Problems, field, text string) {
	if text == "" {
		ps.Add(field, "the path is missing; give one that starts with /")
	} else if !path.IsAbs(text) {
		ps.Add(field, "%q is not an absolute path; give the full path on the node, starting with /", text)
	}
	CheckArgument(ps, field, text)
}

// CheckLabels applies CheckLabel to each key and value.
func CheckLabels(ps *document.Problems, field string, labels map[string]string) {
	checkLength(ps, field, len(labels), maxEntries)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		checkNonEmpty(ps, document.Child(field, key), key)
		CheckLabel(ps, document.Child(field, key), labels[key])
	}
}

// CheckArgument adds a problem if a text cannot be passed to a program.
func CheckArgument(ps *document.Problems, field, text string) {
	if strings.ContainsRune(text, 0) {
		ps.Add(field, "this has a NUL byte, which no program can receive; remove it")
	} else if len(text) > MaxArgumentBytes {
		ps.Add(field, "this is %d bytes long, and a program can receive %d; put it in a file",
			len(text), MaxArgumentBytes)
	}
}

func checkCommand(ps *document.Problems, field string, command events.Command) {
	CheckArgument(ps, field, command.Script)
	for i, arg := range command.Args {
		CheckArgument(ps, document.Element(field, i), arg)
	}
	if (command.Script != "" && strings.TrimSpace(command.Script) == "") ||
		(len(command.Args) > 0 && command.Args[0] == "") {
		ps.Add(field, "the command is blank; say what to run")
	}
}

// CheckVariable adds a problem if a job cannot give this name to a variable or a secret.
func CheckVariable(ps *document.Problems, field, name string) {
	valid := name != "" && len(name) <= MaxNameBytes && (name[0] < '0' || name[0] > '9') &&
		!strings.ContainsFunc(name, func(r rune) bool { return r != '_' && !isAlphanumeric(r) })
	if !valid {
		ps.Add(field, "%q is not a variable's name; use letters, digits and _, and start with a letter", name)
	} else if IsFixedVariable(name) {
		ps.Add(field, "berth sets %s for each task; remove it", name)
	}
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func checkEnv(ps *document.Problems, field string, env map[string]string) {
	checkLength(ps, field, len(env), maxVariables)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		CheckVariable(ps, document.Child(field, name), name)
		CheckArgument(ps, document.Child(field, name), name+"="+env[name])
	}
}

// ValidNodeName reports whether a node or a pool may have this name.
func ValidNodeName(name string) bool {
	return name != "" && len(name) <= MaxNameBytes && isAlphanumeric(rune(name[0])) &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("._-", r) })
}

func checkLength(ps *document.Problems, field string, length, most int) {
	if length > most {
		ps.Add(field, "%d entries are too many; give at most %d", length, most)
	}
}
