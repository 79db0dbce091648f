package admin

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) user() *cobra.Command {
	add := a.accountCommand(events.AccountAdd, "Add a user or an agent, and print the command with which they get in",
		"  berth user add user-b --team vision\n  berth user add --agent gpu-7")
	set := a.accountCommand(events.AccountSet, "Move a user to another team, or change whether they are an admin",
		"  berth user set user-b --team speech --admin=false")
	rotate := a.accountCommand(events.AccountRotate, "Revoke a user's or an agent's credentials, and print new ones",
		"  berth user rotate user-b")
	remove := a.accountCommand(events.AccountRemove, "Revoke a user or an agent at once; jobs run on",
		"  berth user remove --agent gpu-7")
	remove.Aliases = []string{"rm", "delete", "revoke"}
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the users and the agents",
		Example: "  berth user list",
		Args:    cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			accounts, err := berth.Accounts(ctx)
			if err != nil {
				return err
			}
			return a.Result(accounts, func() { a.PrintAccounts(accounts...) })
		}),
	}
	return console.Group("user", "Give users and agents credentials of their own, and revoke them", add, list, set,
		rotate, remove, a.userRecover())
}

func (a *app) accountCommand(action, short, example string) *cobra.Command {
	command := &cobra.Command{Use: action + " NAME", Short: short, Example: example, Args: console.OneArgument("name")}
	change := events.AccountChange{Action: action}
	flags := command.Flags()
	admin := false
	if action != events.AccountSet {
		flags.BoolVar(&change.Agent, "agent", false, "NAME is that of an agent and its node")
	}
	var address string
	if action == events.AccountAdd || action == events.AccountRotate {
		flags.StringVar(&address, "nats", "",
			"the `URL` of NATS to put in the token, if its owner reaches the stack by another address")
		flags.StringVar(&change.Owner, "owner", "",
			"the `user` whose plain processes the agent runs if it is not root (default: its present owner, else you)")
	}
	if action == events.AccountAdd || action == events.AccountSet {
		command.Annotations = map[string]string{console.MakesTeam: "yes"}
		flags.StringVar(&change.Team, "team", "",
			"the user's `team`; without it, a new user is in the team "+client.DefaultTeam)
		flags.BoolVar(&admin, "admin", false, "the user sees and may change everything")
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		change.Name = args[0]
		if flags.Changed("admin") {
			change.Admin = &admin
		}
		switch {
		case flags.Changed("team") && change.Team == "":
			return console.Usagef("--team is empty")
		case change.Agent && (change.Team != "" || change.Admin != nil):
			return console.Usagef("an agent takes neither --team nor --admin")
		case flags.Changed("owner") && (!change.Agent || change.Owner == ""):
			return console.Usagef("--owner names a user, and goes with --agent")
		case action == events.AccountSet && change.Team == "" && change.Admin == nil:
			return console.Usagef("give --team, --admin or --admin=false")
		case action == events.AccountAdd && !change.Agent:
			change.Team = cmp.Or(change.Team, client.DefaultTeam)
		}
		if action == events.AccountAdd || action == events.AccountRotate {
			change = client.WithNewCredentials(change)
		}
		return a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			return a.changeAccount(ctx, berth, change, address)
		})(command, args)
	}
	return command
}

// changedAccount is what the commands that change an account print as JSON.
type changedAccount struct {
	events.AccountChanged
	// Command, or for a user the Variables, let the account's owner in. They are shown only this once.
	Command   string            `json:"command,omitempty"`
	Token     string            `json:"token,omitempty"`
	Variables map[string]string `json:"variables,omitempty"`
}

func (a *app) changeAccount(
	ctx context.Context,
	berth *client.Client,
	change events.AccountChange,
	address string,
) error {
	config, err := client.LoadConfig(a.Getenv)
	if err != nil {
		return err
	}
	// A stack's home has the addresses for those outside, where the environment may have one for inside.
	outside, _ := client.ReadConfig(client.Home(a.Getenv))
	if outside.Token != config.Token || !outside.OwnServer {
		outside = config
	}
	if address != "" {
		outside.NATSURL, outside.PublicHost = address, ""
	}
	// This comes first, so that new credentials are not lost to a file that cannot be read.
	ticket, err := auth.NewTicket(outside)
	if err != nil {
		return err
	}
	var result changedAccount
	result.AccountChanged, err = berth.ChangeAccount(ctx, change)
	_, refused := errors.AsType[*events.Refusal](err)
	own := !change.Agent && change.Name == config.User && !config.SSO
	if own && !refused && change.Action != events.AccountRemove && (change.Admin == nil || *change.Admin) {
		result.AccountChanged, err = a.followOwnChange(ctx, config, change, result.AccountChanged, err)
	}
	if err != nil {
		return err
	}
	if own && change.Action != events.AccountRemove {
		a.keepOwnLogin(config, change, result.AccountChanged)
	}
	a.Warn(result.Warnings)
	if change.Password != "" && result.Issuer == "" {
		result.present(ticket, change)
	}
	return a.Result(result, func() { a.printChange(result, change, ticket.IsLocal(), own) })
}

func (r *changedAccount) present(ticket auth.Ticket, change events.AccountChange) {
	login := &ticket.Config
	if r.NATSUser != "" {
		login.NATSUser = r.NATSUser
		login.NATSPassword = change.Password
	}
	if change.Agent {
		ticket.Agent, login.HTTPURL, ticket.HTTPCA = r.Node, "", ""
		ticket.Owner = r.Owner
		r.Token, r.Command = ticket.String(), "berth agent"
		if r.Node != "" {
			r.Command += " --name " + console.ShellWord(r.Node)
		}
		r.Command += " --join " + r.Token
		return
	}
	login.Team = r.Team
	login.User = r.Name
	login.Token = change.Token
	r.Variables, _ = variablesOf(*login)
	if r.NATSUser != "" {
		r.Token = ticket.String()
		r.Command = "berth login " + r.Token
	}
}

func (a *app) printChange(result changedAccount, change events.AccountChange, isLocal, own bool) {
	switch {
	case change.Action == events.AccountRemove && change.Agent:
		a.Printf("the agent %s is revoked; its tasks run on unseen until its node is lost or removed", result.Name)
	case change.Action == events.AccountRotate && result.Issuer != "":
		a.Printf("the logins of %s have ended; they can sign in again through %s", result.Name, result.Issuer)
	case change.Action == events.AccountRemove:
		a.Printf("%s is revoked; their jobs run on, and berth jobs --user %[1]s lists them", result.Name)
		if result.Issuer != "" {
			a.Notef("unless %s drops them too, they can sign in again, as a new user", result.Issuer)
		}
	case change.Action == events.AccountSet:
		a.PrintAccounts(result.Account)
		if change.Team != "" && !own {
			a.Notef("%s's commands follow by themselves; programs that publish to NATS directly need BERTH_TEAM=%s",
				result.Name, result.Team)
		}
	case result.Command == "":
		a.Notef("besides a login for the NATS server, %s needs:", result.Name)
		a.Printf("export BERTH_TEAM=%s BERTH_USER=%s BERTH_TOKEN=%s", result.Team, result.Name, change.Token)
	default:
		if change.Agent {
			a.Notef("run this on %s; the token works once, until %s:", result.Name, console.LocalTime(result.JoinBy))
		} else {
			a.Notef("this logs %s in on any machine; it has their credentials, and is not shown again:", result.Name)
		}
		a.Printf("%s", result.Command)
		if isLocal {
			a.Notef("its address is on loopback, so it works on this machine only; " +
				"see --listen of berth up, or give --nats")
		}
	}
}
