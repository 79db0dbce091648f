package internal_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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
			file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.SkipObjectResolution|parser.ParseComments)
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

// backends lists the kinds of backend that have a package of their own name. The hosts are not among
// them: they are berth's own agents, which the cores know as events.HostsBackend.
var backends = sync.OnceValue(func() (names []string) {
	declarations, _ := filepath.Glob("backend/*/kind.go")
	for _, file := range declarations {
		if name := filepath.Base(filepath.Dir(file)); name != "host" {
			names = append(names, name)
		}
	}
	return names
})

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
	case within(imported, "encoding/json", "github.com/go-json-experiment") && from != "internal/support/json":
		return "berth has one JSON library, in internal/support/json"
	case !own, to == "internal/support/json":
	case within(from, "pkg", "internal/audit", "internal/document") && !within(to, "pkg"):
		return "it stands on pkg alone"
	case within(from, "internal/state") && !within(to, "pkg", "internal/document", "internal/jobspec", "internal/config"):
		return "the fold stands on spec and pkg"
	case pure && !within(to, "pkg", "internal/document", "internal/jobspec", "internal/config", "internal/state", "internal/core"):
		return "the cores stand on state, spec and pkg"
	case slices.Contains(backends(), path.Base(to)) && path.Dir(to) == "internal/backend" && from != "internal/stack":
		return "only the stack's list names a kind of backend"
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
		{"internal/cli/admin", module + "internal/backend/vertex"},
		{"internal/backend/lepton", module + "internal/backend/vertex"},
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

// backendIn returns the backend that an identifier or a string names. Names in capitals do not count:
// those are the environment variables of whatever the caller runs in, such as KUBERNETES_PORT.
func backendIn(text string) string {
	for _, name := range backends() {
		if strings.Contains(text, name) || strings.Contains(text, strings.ToUpper(name[:1])+name[1:]) {
			return name
		}
	}
	return ""
}

func TestNoCoreNamesABackend(t *testing.T) {
	if backendIn("checkVertex") != "vertex" || backendIn(`"kubernetes.annotations"`) != "kubernetes" {
		t.Fatalf("the backends that were found are %q", backends())
	}
	cores := []string{
		"internal/core", "internal/state", "internal/document", "internal/jobspec", "internal/config",
		"internal/view", "internal/sim", "services",
	}
	for folder, files := range sources(t) {
		if !within(folder, cores...) {
			continue
		}
		for _, file := range files {
			ast.Inspect(file, func(node ast.Node) bool {
				var text string
				switch node := node.(type) {
				case *ast.ValueSpec:
					// This is the frozen list of a spec's keys in format level 1, which no new backend joins.
					return node.Names[0].Name != "newerJobFields"
				case *ast.Ident:
					text = node.Name
				case *ast.BasicLit:
					text = node.Value
				}
				if name := backendIn(text); name != "" {
					t.Errorf("%s names %s in %s; make that a rule or a trait of its backend.Kind", folder, name, text)
				}
				return true
			})
		}
	}
}

func TestTheStackNamesEachBackendOnce(t *testing.T) {
	uses := map[string]int{}
	for _, file := range sources(t)["internal/stack"] {
		for node := range ast.Preorder(file) {
			if name, ok := node.(*ast.Ident); ok {
				uses[backendIn(name.Name)]++
			}
		}
	}
	for _, name := range backends() {
		if uses[name] != 1 {
			t.Errorf("the stack names %s %d times, want once, in Kinds", name, uses[name])
		}
	}
}

func TestEveryPackageHasAComment(t *testing.T) {
	for folder, files := range sources(t) {
		if !slices.ContainsFunc(files, func(file *ast.File) bool { return file.Doc != nil }) {
			t.Errorf("%s has no package comment; say what it is for, and which file to read first", folder)
		}
	}
}
