//go:build e2e

package browser

import (
	"syscall"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

func TestSigningInAndOut(t *testing.T) {
	admin, _ := newStack(t, 1)
	member := addMember(t, admin, "vision", "user-b")
	b := newTab(t, member)
	b.expect("401")
	const shared = "/jobs?state=failed&q=sweep"
	b.open(shared)
	b.sees("h1", "Sign in")
	b.fits("login")
	b.press("wrong" + kb.Enter)
	b.sees("[role=alert]", "not known here")
	b.fill("token", member.Config().Token+kb.Enter)
	b.sees("main", "No jobs match")
	b.isAt(shared)

	b.click("button", "Sign out")
	b.sees("h1", "Sign in")
	if kept := eval[string](b, "JSON.stringify(localStorage) + document.cookie"); kept != "{}" {
		t.Errorf("after signing out the browser keeps %s", kept)
	}

	b.open("/queue#token=" + member.Config().Token)
	b.sees("main", "Nothing is waiting")
	b.isAt("/queue")
	b.open("/")
	b.counts(".node", 1)

	b.expect("ERR_INCOMPLETE_CHUNKED_ENCODING")
	admin.OK("user", "rotate", "user-b")
	b.sees("[role=alert]", "no longer valid")
	b.lacks("body", "h100")
	b.open("/jobs#token=" + member.Config().Token)
	b.sees("[role=alert]", "not known here")
	b.isAt("/jobs")
}

func TestThemesFollowTheSystemUntilOneIsChosen(t *testing.T) {
	home, _ := newStack(t, 1)
	b := signedIn(t, home)
	const isDark = `(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128)`
	b.await("!" + isDark)
	b.prefer("dark")
	b.await(isDark)
	b.click("button", "Switch between")
	b.await("!" + isDark)
	b.open("/jobs")
	b.sees("h1", "Jobs")
	b.await("!" + isDark)
	b.click("button", "Switch between")
	b.await(isDark)
	b.prefer("light")
	b.await("!" + isDark)
}

func TestAPageSaysThatItsConnectionIsLostAndCatchesUp(t *testing.T) {
	home, up := newStack(t, 1)
	id := home.Submit("--", "bash", "-c", "echo before; until [ -e go-on ]; do sleep 0.05; done; echo after")
	b := signedIn(t, home)
	b.expect("net::ERR_")
	b.open("/jobs/" + id)
	b.sees(".logs", "before")
	up.Kill(syscall.SIGKILL)
	b.sees("#shell", "Offline", "The connection to berth is lost")
	b.fits("offline")
	home.Write("go-on", "")
	home.Up("--fleet", "fleet.yaml")
	b.sees(".top", "Live")
	b.sees(".heading", "succeeded")
	b.await(textOf(".logs") + ` === "before after"`)
	b.counts(".offline", 0)
}

// Headless Chromium hides no tab, so the test tells the page that it is hidden.
func TestAHiddenTabLetsGoOfItsStream(t *testing.T) {
	home, _ := newStack(t, 1)
	b := signedIn(t, home)
	b.click(".top a", "Jobs")
	b.sees("main", "No jobs yet")
	hide := func(hidden bool) {
		eval[bool](b, script(`Object.defineProperty(document, "hidden", {value: %s, configurable: true}).dispatchEvent(new Event("visibilitychange"))`, hidden))
	}
	const streamHasEnded = `performance.getEntriesByType("resource").some((each) => each.name.endsWith("/pulse"))`
	b.await("!" + streamHasEnded)
	hide(true)
	b.await(streamHasEnded)
	home.Submit("--name", "meanwhile", "--", "true")
	hide(false)
	b.sees("tbody", "meanwhile")
}
