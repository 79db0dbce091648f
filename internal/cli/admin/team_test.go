package admin

import (
	"strings"
	"testing"
)

func FuzzTeamLimits(f *testing.F) {
	f.Add("H100=8 any:none")
	f.Add("2147483647")
	f.Fuzz(func(t *testing.T, text string) {
		limits, _ := parseLimits("--limit", strings.Fields(text))
		for model, count := range limits {
			if count < -1 {
				t.Errorf("%s has the limit %d", model, count)
			}
		}
	})
}
