//go:build e2e

package manual

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
)

const pip = "python -m pip --quiet --disable-pip-version-check --no-cache-dir "

// withPythonClient copies the package's source, since a build writes beside that.
func withPythonClient(t *testing.T) *berthtest.Home {
	home := newCheckout(t)
	source := os.DirFS(filepath.Join(berthtest.Repository, "clients", "python"))
	must(t, os.CopyFS(filepath.Join(home.Work, "clone", "clients", "python"), source))
	return home
}

func mustRun(t *testing.T, home *berthtest.Home, script string) {
	t.Helper()
	if result := bash(home, script); result.Code != 0 {
		t.Fatal(result)
	}
}

func TestThePythonClientInstallsFromAWheelAndPassesItsTestsOverTLS(t *testing.T) {
	home := withPythonClient(t)
	home.Up("--fleet", "examples/fleet.yaml", "--tls")
	mustRun(t, home, pip+"wheel --no-index --no-build-isolation clone/clients/python\n"+
		pip+"install --no-index --target site berth-*.whl\n"+
		"test -e site/berth/py.typed\n"+
		"PYTHONPATH=site python -m unittest discover clone/clients/python/tests")
}

func TestThePythonClientInstallsFromGitAndRunsItsGuide(t *testing.T) {
	home := withPythonClient(t)
	home.Up("--fleet", "examples/fleet.yaml")
	guide := home.Read(filepath.Join(berthtest.Repository, "docs", "guides", "python.md"))
	script := ""
	for _, block := range regexp.MustCompile("(?ms)^```python\n(.*?)^```").FindAllStringSubmatch(guide, -1) {
		script += block[1]
	}
	home.Write("guide.py", script+"\nassert grid.status().ended\n")
	mustRun(t, home, "git -C clone init -q; git -C clone add .\n"+
		"git -C clone -c user.name=test -c user.email=test@example.org commit -qm test\n"+
		pip+`install --no-index --no-build-isolation --target site "git+file://$PWD/clone#subdirectory=clients/python"`+"\n"+
		"PYTHONPATH=site python guide.py")
}

func TestThePythonClientRidesOutARestart(t *testing.T) {
	home := withPythonClient(t)
	up := home.Up("--fleet", "examples/fleet.yaml")
	address, err := url.Parse(home.Config().HTTPURL)
	must(t, err)
	home.Write("follow.py", fmt.Sprintf(`import berth, os, pathlib, time
client = berth.Client()
job = client.submit("echo before; until [ -e go ]; do sleep 0.05; done; echo after", workdir=%q)
types = []
for fact in job.events():
    types.append(fact["type"].split(".")[2])
    if types[-1] == "started":
        pathlib.Path("started").touch()
        while not os.path.exists("go"):
            time.sleep(0.05)
        second = client.submit("true")
print(types.count("placed"), types.count("started"), types[-1], job.logs().split(), second.wait().state)
`, home.Work))
	script := home.With("PYTHONPATH=clone/clients/python/src").Under("bash", "-c", "exec python follow.py").Start()
	home.AwaitFile("started")
	up.Kill(syscall.SIGKILL)
	home.Write("go", "")
	home.Up("--fleet", "examples/fleet.yaml", "--http", address.Host)
	if result := script.Wait(); strings.TrimSpace(result.Stdout) != "1 1 finished ['before', 'after'] succeeded" {
		t.Error(result)
	}
}
