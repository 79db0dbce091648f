package internal_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth/berth/"

// sources parses the module's files other than tests, by folder.
func sources(t *testing.T) map[string][]*ast.File {
	t.Helper()
	root, packages := os.DirFS(".."), map[string][]*ast.File{}
	for _, top := range []string{"cmd", "services", "internal", "pkg"} {
		err := fs.WalkDir(root, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.SkipObjectResolution)
			packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if len(packages["internal/state"]) == 0 {
		t.Fatal("the sources were not found")
	}
	return packages
}

func within(name string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return name == tree || strings.HasPrefix(name, tree+"/") })
}

// objection says why one of the module's packages may not import a path.
func objection(from, imported string) string {
	to, own := strings.CutPrefix(imported, module)
	first, _, _ := strings.Cut(imported, "/")
	pure := within(from, "internal/core", "internal/state")
	switch {
	case strings.HasSuffix(from, "test"): // helpers for tests stand above what they help with
	case own && strings.HasSuffix(to, "test"):
		return "only tests use test helpers"
	case within(from, "pkg/gpumodel") && strings.Contains(first, "."):
		return "gpumodel needs the standard library only"
	case pure && (within(imported, "os", "syscall", "io/ioutil", "github.com/nats-io") || imported == "net"):
		return "the fold and the cores do no I/O"
	case !own, to == "internal/support/json":
	case within(from, "pkg", "internal/audit", "internal/document") && !within(to, "pkg"):
		return "it stands on pkg alone"
	case within(from, "internal/state") && !within(to, "pkg", "internal/document", "internal/jobspec", "internal/config"):
		return "the fold stands on spec and pkg"
	case pure && !within(to, "pkg", "internal/document", "internal/jobspec", "internal/config", "internal/state", "internal/core"):
		return "the cores stand on state, spec and pkg"
	case within(to, "services") && from != "internal/stack":
		return "only the stack wires services together"
	case within(to, "internal/stack", "internal/cli") && !within(from, "cmd", "internal/cli", "internal/bench"):
		return "only the command and its bench stand above the stack"
	}
	return ""
}

func TestImportsRunOneWay(t *testing.T) {
	for from, files := range sources(t) {
		for _, file := range files {
			for _, imported := range file.Imports {
				if why := objection(from, strings.Trim(imported.Path.Value, `"`)); why != "" {
					t.Errorf("%s imports %s, but %s", from, imported.Path.Value, why)
				}
			}
		}
	}
}

func TestTheRuleObjectsToWrongImports(t *testing.T) {
	for _, wrong := range [][2]string{
		{"services/intake", module + "services/matcher"},
		{"services/intake", module + "internal/cli"},
		{"internal/core/attempts", module + "internal/backend"},
		{"internal/core/scheduler", "os"},
		{"internal/state", module + "internal/core/scheduler"},
		{"internal/state", "github.com/nats-io/nats.go"},
		{"internal/audit", module + "internal/state"},
		{"internal/eventlog", module + "internal/eventlog/natstest"},
		{"pkg/client", module + "internal/eventlog"},
		{"pkg/gpumodel", module + "pkg/events"},
	} {
		if objection(wrong[0], wrong[1]) == "" {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}

func TestServicesExportOnlyRun(t *testing.T) {
	for folder, files := range sources(t) {
		if !within(folder, "services") {
			continue
		}
		var exported []string
		for _, file := range files {
			ast.FileExports(file)
			ast.Inspect(file, func(node ast.Node) bool {
				switch declared := node.(type) {
				case *ast.FuncDecl:
					if declared.Recv == nil {
						exported = append(exported, declared.Name.Name)
					}
					return false
				case *ast.TypeSpec:
					exported = append(exported, declared.Name.Name)
				case *ast.ValueSpec:
					exported = append(exported, declared.Names[0].Name)
				}
				return true
			})
		}
		if !slices.Equal(exported, []string{"Run"}) {
			t.Errorf("%s exports %q, want Run alone", folder, exported)
		}
	}
}
