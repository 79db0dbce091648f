package console

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// WarnOfUnknownNames catches a slip in the name of a team or a user, which would pass for one that has nothing to show.
func (a *App) WarnOfUnknownNames(ctx context.Context, berth *client.Client, team, user string) {
	if (team == "" || team == berth.Team() || team == events.FleetTeam) && (user == "" || user == berth.User()) {
		return
	}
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
	a.warnOfUnknownName("team", team,
		append(teams, Map(shares, func(share events.TeamStatus) string { return share.Name })...))
	a.warnOfUnknownName("user", user, users)
}

func (a *App) warnOfUnknownName(kind, name string, known []string) {
	if name == "" || slices.Contains(known, name) {
		return
	}
	hint := ""
	if meant := document.Nearest(name, known); meant != "" {
		hint = "; did you mean " + meant + "?"
	}
	a.Notef("warning: there is no %s %s so far%s", kind, name, hint)
}
