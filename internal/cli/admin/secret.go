package admin

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) secret() *cobra.Command {
	var shared bool
	set := &cobra.Command{
		Use:   "set NAME",
		Short: "Store a secret, read from standard input",
		Long: `Store a secret for jobs to name under secrets. The value is read from standard input, so that
it shows in no process list; one line break at its end is dropped.`,
		Example: "  berth secret set HF_TOKEN < token.txt",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "=")) {
				return fmt.Errorf(
					"give the name alone, and the value on standard input, where other users cannot see it")
			}
			return console.OneArgument("name")(command, args)
		},
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			value, err := a.readSecret(args[0])
			if err == nil {
				err = berth.SetSecret(ctx, events.SecretSet{Name: args[0], Value: value, Shared: shared})
			}
			if err != nil {
				return err
			}
			return a.Result(events.Secret{Name: args[0], User: berth.User(), Shared: shared},
				func() { a.Notef("stored %s", args[0]) })
		}),
	}
	remove := &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm", "delete"},
		Short:   "Erase a secret",
		Example: "  berth secret remove HF_TOKEN",
		Args:    console.OneArgument("name"),
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			if err := berth.RemoveSecret(ctx, events.SecretRemove{Name: args[0], Shared: shared}); err != nil {
				return err
			}
			return a.Result(events.Secret{Name: args[0], User: berth.User(), Shared: shared},
				func() { a.Notef("removed %s", args[0]) })
		}),
	}
	for _, command := range []*cobra.Command{set, remove} {
		command.Flags().
			BoolVar(&shared, "shared", false, "the whole team's secret, which a user's own of the same name hides")
	}
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the names of the secrets that your jobs can use",
		Example: "  berth secret list",
		Args:    cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			secrets, err := berth.Secrets(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "FOR", "SET BY"}}
			for _, secret := range secrets {
				rows = append(rows,
					[]string{secret.Name, map[bool]string{false: "you", true: "the team"}[secret.Shared], secret.User})
			}
			return a.Result(secrets, func() { a.Table("", rows) })
		}),
	}
	return console.Group("secret", "Keep values that jobs get and the log never sees", set, list, remove)
}

func (a *app) readSecret(name string) (string, error) {
	var data []byte
	var err error
	file, ok := a.In.(*os.File)
	if ok && console.IsTerminal(file) {
		_, _ = fmt.Fprintf(a.Err, "value of %s: ", printable.Line(name))
		data, err = term.ReadPassword(int(file.Fd()))
		console.PrintLines(a.Err, "")
	} else {
		// Enough for the server to see that it is too long.
		data, err = io.ReadAll(io.LimitReader(a.In, jobspec.MaxArgumentBytes+1))
	}
	value := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(string(data), "\uFEFF"), "\n"), "\r")
	switch {
	case err != nil:
		return "", fmt.Errorf("read the value: %w", err)
	case value == "":
		return "", console.Usagef("the value is empty; give it on standard input, like: berth secret set %s < FILE",
			name)
	case !utf8.ValidString(value):
		return "", console.Usagef("the value is not UTF-8 text; encode it first, for example with base64")
	}
	return value, nil
}
