package cli

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/support/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Say which build of berth this is",
		Example: "  berth version --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			build := version.Current()
			return a.Result(build, func() {
				a.Printf("berth %s", build.Version)
				if build.Commit != "" {
					a.Printf("commit %s", build.Commit)
				}
				cgo := "without cgo"
				if build.Cgo {
					cgo = "with cgo"
				}
				a.Printf("built for %s by %s, %s", build.Platform, build.Go, cgo)
			})
		},
	}
}
