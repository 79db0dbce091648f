//go:build e2e

package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/berthtest"
)

const module = "github.com/berth/berth"

func TestGoInstallFromAGitURL(t *testing.T) {
	// The working tree as it is becomes the branch main of a repository, to which git turns for the module's URL.
	repository, elsewhere := t.TempDir(), berthtest.New(t).Work
	settings := filepath.Join(t.TempDir(), "gitconfig")
	text := fmt.Sprintf("[url \"file://%s\"]\ninsteadOf = https://%s\n[protocol]\nallow = never\n[protocol \"file\"]\nallow = always\n[user]\nname = test\nemail = test@example.com\n", repository, module)
	if err := os.WriteFile(settings, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	env := []string{"GIT_CONFIG_GLOBAL=" + settings, "GIT_CONFIG_NOSYSTEM=1"}
	git := func(args ...string) string {
		return strings.TrimSpace(run(t, berthtest.Repository, env, "git", append([]string{"--git-dir", repository, "--work-tree", "."}, args...)...))
	}
	run(t, repository, env, "git", "init", "--bare", "--initial-branch", "main")
	git("add", "--all")
	git("commit", "--message", repository)
	commit := git("rev-parse", "HEAD")[:12]

	// The dependencies stay in the usual module cache, since the build cache knows them by their paths.
	run(t, berthtest.Repository, nil, "go", "mod", "download")
	cache := strings.TrimSpace(run(t, elsewhere, nil, "go", "env", "GOMODCACHE"))
	t.Cleanup(func() {
		for _, pattern := range []string{module + "@*" + commit, "cache/download/" + module + "/@v/*" + commit + "*"} {
			paths, _ := filepath.Glob(filepath.Join(cache, pattern)) // the pattern is valid
			for _, path := range paths {
				if err := agent.RemoveTree(path); err != nil {
					t.Error(err)
				}
			}
		}
	})
	env = append(env, "GOPRIVATE="+module, "GONOPROXY="+module, "GOPROXY=file://"+cache+"/cache/download", "GOSUMDB=off", "GOFLAGS=")

	for setting, cgo := range map[string]bool{"CGO_ENABLED=1": true, "CGO_ENABLED=0": false} {
		t.Run(setting, func(t *testing.T) {
			folder := berthtest.New(t).Work
			run(t, elsewhere, append(env, setting, "GOBIN="+folder), "go", "install", module+"/cmd/berth@main")
			if build := expectWorks(t, filepath.Join(folder, "berth"), cgo); build.Commit != commit || !strings.HasPrefix(build.Version, "v0.0.0-") {
				t.Errorf("it is %+v, want the commit %s", build, commit)
			}
		})
	}
}
