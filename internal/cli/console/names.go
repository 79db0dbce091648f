package console

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// MakesTeam marks the commands that bring a team into being by naming it.
const MakesTeam = "makes-team"

// WarnOfUnknownNames catches a slip in the name of a team or a user, which would pass for one that has nothing to show.
func (a *App) WarnOfUnknownNames(command *cobra.Command, berth *client.Client, team, user string) {
	if (team == "" || team == berth.Team() || team == events.FleetTeam) && (user == "" || user == berth.User()) {
		return
	}
	ctx := command.Context()
	accounts, err := berth.Accounts(ctx)
	_, isMember := errors.AsType[*events.Refusal](err)
	if isMember && team != "" && team != berth.Team() {
		a.Notef("warning: you are in the team %s, and only an admin can see or act for %s", berth.Team(), team)
	}
	if err != nil {
		return // this is only advice
	}
	var teams, users []string
	for _, account := range accounts {
		if account.Kind == events.AccountUser {
			teams = append(teams, account.Team)
			users = append(users, account.Name)
		}
	}
	shares, _ := berth.Teams(ctx) // the same
	teams = append(teams, Map(shares, func(share events.TeamStatus) string { return share.Name })...)
	a.warnOfUnknownName("team", team, teams, command.Annotations[MakesTeam] != "")
	a.warnOfUnknownName("user", user, users, false)
}

func (a *App) warnOfUnknownName(kind, name string, known []string, isMade bool) {
	if name == "" || slices.Contains(known, name) {
		return
	}
	hint := ""
	if meant := document.Nearest(name, known); meant != "" {
		hint = "; did you mean " + meant + "?"
	}
	if isMade {
		a.Notef("%s is a new %s%s", name, kind, hint)
	} else {
		a.Notef("warning: there is no %s %s so far%s", kind, name, hint)
	}
}
