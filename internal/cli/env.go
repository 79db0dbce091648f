package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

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
			config, err := client.ReadConfig(client.Home(a.getenv))
			if errors.Is(err, client.ErrNoStack) {
				config, err = client.LoadConfig(a.getenv)
			}
			if err != nil {
				return err
			}
			variables := map[string]string{}
			var exports strings.Builder
			for _, variable := range config.Variables() {
				if *variable.Value != "" {
					variables[variable.Name] = *variable.Value
					fmt.Fprintf(&exports, "export %s=%s\n", variable.Name, shellQuote(*variable.Value))
				}
			}
			return a.result(variables, func() { _, _ = fmt.Fprint(a.Out, exports.String()) })
		},
	}
}

func shellQuote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/,@"
	if strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
