package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/dashboard"
	"github.com/berth/berth/pkg/client"
)

func (a *app) dashboardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that signs you in to the dashboard",
		Long:  "Print a link that signs you in to the dashboard. It has your token in it, so keep it to yourself. The addresses that the browser then shows have none, and can be shared.",
		Example: `  berth dashboard
  xdg-open "$(berth dashboard)"`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			config, err := client.LoadConfig(a.getenv)
			if err != nil {
				return err
			}
			if config.HTTPURL == "" || config.Token == "" {
				return errors.New("the dashboard needs a gateway's address and your token; set BERTH_HTTP_URL and BERTH_TOKEN, which berth env prints where the stack runs")
			}
			link := dashboard.Link(config.HTTPURL, config.Token)
			return a.result(map[string]string{"url": config.HTTPURL, "sign_in_url": link}, func() { a.printf("%s", link) })
		},
	}
}
