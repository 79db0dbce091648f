package jobspec_test

import (
	"testing"

	"github.com/berth/berth/internal/jobspec"
)

// Each of these differs from the others in something that a kind's rules may read.
func TestJobsThatRulesCanTellApartHaveDifferentOutlines(t *testing.T) {
	outlineOf := func(keys string) string {
		return jobspec.Outline(new(jobspec.Normalize(readJob(t, "{image: any, "+keys+"}"))))
	}
	seen := map[string]string{}
	for _, keys := range []string{
		"", "command: x", "workdir: /w", "env: {A: 1}", "env: {A: ''}", "env: {B: 1}", "env: {A: 1, B: 1}", "env: {AB: 1}",
		"secrets: [A]", "secrets: [A, B]", "secrets: [B, A]", "pools: [{env: {A: 1}}]",
		"pools: [{name: a, command: x}, {name: b}]", "pools: [{name: a}, {name: b, command: x}]",
	} {
		if other, taken := seen[outlineOf(keys)]; taken {
			t.Errorf("%q and %q have one outline", other, keys)
		}
		seen[outlineOf(keys)] = keys
	}
	if outlineOf("command: a, workdir: /a, env: {A: 1}") != outlineOf("command: b, workdir: /b, env: {A: 2}") {
		t.Error("the members of a sweep have different outlines")
	}
}
