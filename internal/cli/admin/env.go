package admin

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
)

func (a *app) env() *cobra.Command {
	return &cobra.Command{
		Use:   "env",
		Short: "Print the variables with which any client reaches the stack",
		Example: `  eval "$(berth env)"
  curl -H "Authorization: Bearer $BERTH_TOKEN" "$BERTH_HTTP_URL/v1/events"`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			// The home comes first, or an earlier eval could never be replaced.
			config, err := client.ReadConfig(client.Home(a.Getenv))
			if errors.Is(err, client.ErrNoStack) {
				config, err = client.LoadConfig(a.Getenv)
			}
			if err != nil {
				return err
			}
			variables, exports := variablesOf(config)
			return a.Result(variables, func() { _, _ = fmt.Fprint(a.Out, exports) })
		},
	}
}

func variablesOf(config client.Config) (variables map[string]string, exports string) {
	variables = map[string]string{}
	for _, variable := range config.Variables() {
		if *variable.Value != "" {
			variables[variable.Name] = *variable.Value
			exports += fmt.Sprintf("export %s=%s\n", variable.Name, console.ShellWord(*variable.Value))
		}
	}
	return variables, exports
}
