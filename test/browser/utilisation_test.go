//go:build e2e && linux && cgo

package browser

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestTheMapShowsWhatTheDriverReads(t *testing.T) {
	t.Parallel()
	home := berthtest.New(t)
	withCards := home.WithCards(97, 40, 0, 0)
	home.Write("driver/percent-3", "unreadable")
	withCards.Up("--name", "gpu-host")
	home.AwaitState(home.Submit("--name", "train", "--gpu", "4", "--cpu", "0", "--", "sleep", "600"), events.Running)

	b := signedIn(t, home)
	b.sees(".node .gpus", "97 40 0")
	b.sees(".stats", "Utilisation 46%")
	b.click("a", "1 held but idle")
	for _, colour := range []string{"load-4", "load-2", "idle", "unknown"} {
		b.counts(".node .gpu."+colour, 1)
	}
	b.fits("fleet-utilisation")
	b.click(".node", "gpu-host")
	b.sees(".gpu-list", "97% 500 MB of 22.5 GB", "0% idle for", "unknown")
	b.fits("node-utilisation")
	b.open("/usage")
	b.sees("main", "None that berth knows of")
	b.choose("idle_for", "0s")
	b.sees(".idle-gpus", "train", "gpu-host", "500 MB")
	b.fits("usage-idle")

	b.press("gf")
	b.sees(".node .gpus", "97 40 0")
	for card, percent := range []string{"12", "34", "56", "78"} {
		home.Write(fmt.Sprint("driver/percent-", card), percent)
	}
	b.sees(".node .gpus", "12 34 56 78")
}
