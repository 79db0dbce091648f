package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/spec"
	"github.com/berth/berth/pkg/client"
)

// settingsFlag adds --config, and returns what reads the file. The name is empty if there is none.
func (a *app) settingsFlag(command *cobra.Command) func() (settings spec.Settings, name string, err error) {
	config := command.Flags().String("config", "", "the settings `file` (default: config.yaml in BERTH_HOME, if it exists)")
	return func() (settings spec.Settings, name string, err error) {
		path := cmp.Or(*config, filepath.Join(client.Home(a.getenv), "config.yaml"))
		if _, err := os.Stat(path); *config == "" && errors.Is(err, fs.ErrNotExist) {
			return settings, "", nil
		}
		name, data, err := a.readFile(path)
		if err == nil {
			settings, err = spec.ReadSettings(name, data)
		}
		if err == nil {
			a.warn(spec.UnknownRates(settings.GPURates))
		}
		return settings, name, err
	}
}
