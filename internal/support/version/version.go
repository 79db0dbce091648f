// Package version says which build of berth this is.
package version

import (
	"cmp"
	"regexp"
	"runtime"
	"runtime/debug"
	"sync"
)

// The linker sets these in a release.
var release, commit string

// Build describes a binary.
type Build struct {
	// Version ends in +dirty if the checkout had changes.
	Version string `json:"version"`
	// Commit is empty where Go has not recorded it, as under go run or for a tag that go install has fetched.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Cgo is needed to load NVIDIA's library.
	Cgo bool `json:"cgo"`
}

// Current describes the running binary.
func Current() Build { return current() }

var current = sync.OnceValue(func() Build {
	info, _ := debug.ReadBuildInfo()
	return describe(cmp.Or(info, &debug.BuildInfo{}))
})

func describe(info *debug.BuildInfo) Build {
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	build := Build{
		Version: cmp.Or(release, info.Main.Version, "(devel)"), Commit: cmp.Or(commit, settings["vcs.revision"]),
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Cgo: settings["CGO_ENABLED"] == "1",
	}
	// go install of a branch records the commit only in the version that it makes up.
	made := regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`).FindStringSubmatch(info.Main.Version)
	if made != nil {
		build.Commit = cmp.Or(build.Commit, made[1])
	}
	return build
}
