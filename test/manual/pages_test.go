//go:build e2e

package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

// A block of shell is run, unless its fence says what it needs that this test lacks: ```sh needs=docker.
// Of such a block, each berth command must still be one that berth can read.
var (
	block   = regexp.MustCompile("(?ms)^```sh( needs=\\S+)?\n(.*?)^```")
	upLine  = regexp.MustCompile(`(?m)^berth up\b([^#\n]*).*$`)
	command = regexp.MustCompile(`(?m)^(?:sudo (?:-u \S+ )?)?(?:[A-Z_]+=\S+ )*(berth [^|&<>;#\n]*)`)
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// readsOnly has berth parse a command line, and fails unless the help is that of a command which does something.
const readsOnly = `berth() {
  local before=() help
  for word in "$@"; do [[ $word == -- ]] && break; before+=("$word"); done
  help=$(command berth "${before[@]}" --help)
  [[ $help != *"[command]"* ]] || { echo "berth $* is no command" >&2; return 1; }
}
`

func pages(t *testing.T) map[string]string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(berthtest.Repository, "docs", "*.md"))
	must(t, err)
	inFolders, err := filepath.Glob(filepath.Join(berthtest.Repository, "docs", "*", "*.md"))
	must(t, err)
	texts := map[string]string{}
	for _, name := range append(append(names, inFolders...), filepath.Join(berthtest.Repository, "CHANGELOG.md"), filepath.Join(berthtest.Repository, "README.md")) {
		text, err := os.ReadFile(name)
		must(t, err)
		texts[name] = string(text)
	}
	return texts
}

// Each page runs as one script, on the stack of its first berth up, or else on the example fleet.
func TestTheCommandsOfEveryPage(t *testing.T) {
	t.Parallel()
	for name, text := range pages(t) {
		var run, read string
		for _, found := range block.FindAllStringSubmatch(text, -1) {
			if found[1] == "" {
				run += found[2]
				continue
			}
			for _, line := range command.FindAllStringSubmatch(strings.ReplaceAll(found[2], "\\\n", ""), -1) {
				read += line[1] + "\n"
			}
		}
		if blocks, fences := len(block.FindAllString(text, -1)), strings.Count(text, "```sh"); blocks != fences {
			t.Errorf("%s has %d blocks of shell, of which %d have a fence that is understood", name, fences, blocks)
		}
		if run+read == "" {
			continue
		}
		t.Run(filepath.Base(name), func(t *testing.T) {
			home := newCheckout(t)
			if result := bash(home, readsOnly+"set -x\n"+read); result.Code != 0 {
				t.Fatal(result)
			}
			if run == "" {
				return
			}
			flags := "--fleet examples/fleet.yaml"
			if up := upLine.FindStringSubmatch(run); up != nil {
				flags, run = up[1], strings.Replace(run, up[0], "", 1)
			}
			if !strings.Contains(flags, "--fleet") || upLine.MatchString(run) {
				t.Fatal("a page that is run may start one stack, on a simulated fleet")
			}
			home.Up(strings.Fields(flags)...)
			if result := bash(home, "set -x\n"+run); result.Code != 0 {
				t.Fatal(result)
			}
		})
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	texts, notInAnchors := pages(t), regexp.MustCompile(`[^\w -]`)
	for name, text := range texts {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target := name
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(name), found[1])
			}
			_, err := os.Stat(target)
			exists := err == nil && found[2] == ""
			for _, title := range heading.FindAllStringSubmatch(texts[target], -1) {
				exists = exists || found[2] == strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}
			if !exists {
				t.Errorf("%s: %s leads nowhere", name, found[0])
			}
		}
	}
}
