//go:build e2e

package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

type importer func(path string) (*types.Package, error)

func (find importer) Import(path string) (*types.Package, error) { return find(path) }

// A compile for macOS takes minutes. Checking the types finds what breaks it, such as a name that only Linux has, in seconds.
func TestTheTypesCheckForMacOS(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-buildvcs=false", "-json=ImportPath,Dir,GoFiles,ImportMap", "./cmd/berth")
	list.Dir, list.Env, list.Stderr = berthtest.Repository, append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0"), t.Output()
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package comes after those that it imports.
	for decoder := json.NewDecoder(bytes.NewReader(listed)); decoder.More(); {
		var next struct {
			ImportPath, Dir string
			GoFiles         []string
			ImportMap       map[string]string
		}
		if err := decoder.Decode(&next); err != nil {
			t.Fatal(err)
		}
		if checked[next.ImportPath] != nil {
			continue
		}
		files := make([]*ast.File, len(next.GoFiles))
		for i, name := range next.GoFiles {
			files[i], err = parser.ParseFile(positions, filepath.Join(next.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
		}
		config := types.Config{
			IgnoreFuncBodies: !strings.HasPrefix(next.ImportPath, module), Sizes: types.SizesFor("gc", "arm64"),
			Importer: importer(func(path string) (*types.Package, error) { return checked[cmp.Or(next.ImportMap[path], path)], nil }),
		}
		checked[next.ImportPath], err = config.Check(next.ImportPath, positions, files, nil)
		if err != nil {
			t.Fatal(err)
		}
	}
	if command := checked[module+"/cmd/berth"]; command == nil || command.Scope().Lookup("main") == nil {
		t.Error("the command was not checked")
	}
}
