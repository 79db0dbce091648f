package docker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os/exec"
	"slices"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/credentials"
	helpers "github.com/docker/docker-credential-helpers/client"
	helperapi "github.com/docker/docker-credential-helpers/credentials"
	"github.com/moby/moby/api/types/registry"
)

const (
	hub = "docker.io"
	// hubServer is the name under which docker login keeps the default registry.
	hubServer = "https://index.docker.io/v1/"
	// helperTimeout bounds a credential helper, which may be waiting for a keyring to be unlocked.
	helperTimeout = 30 * time.Second
)

// findLogin reads what docker login has left with a helper, or else in a folder. Without one, the login is zero.
func findLogin(ctx context.Context, folder, host string) (none registry.AuthConfig, _ error) {
	if folder == "" { // Docker's loader would choose a folder
		return none, nil
	}
	file, err := config.Load(folder)
	if err != nil {
		return none, err
	}
	server := host
	if host == hub {
		server = hubServer
	}
	helper := cmp.Or(file.CredentialHelpers[server], file.CredentialHelpers[host], file.CredentialsStore)
	if helper != "" {
		if login, err := askHelper(ctx, "docker-credential-"+helper, server); err != nil || login != none {
			return login, err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(file.AuthConfigs)) {
		stored := file.AuthConfigs[key]
		keyHost := credentials.ConvertToHostname(key)
		isForHost := keyHost == host || keyHost == credentials.ConvertToHostname(server)
		if isForHost && (stored.Password != "" || stored.IdentityToken != "") {
			return registry.AuthConfig{
				Username:      stored.Username,
				Password:      stored.Password,
				IdentityToken: stored.IdentityToken,
				ServerAddress: server,
			}, nil
		}
	}
	return none, nil
}

// helperCommand is a helper that can be killed, which those that Docker's loader starts cannot.
type helperCommand struct{ *exec.Cmd }

func (c helperCommand) Input(in io.Reader) { c.Stdin = in }

func askHelper(ctx context.Context, program, server string) (none registry.AuthConfig, _ error) {
	if _, err := exec.LookPath(program); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	found, err := helpers.Get(func(args ...string) helpers.Program {
		command := exec.CommandContext(ctx, program, args...)
		command.WaitDelay = time.Second
		return helperCommand{command}
	}, server)
	switch {
	case helperapi.IsErrCredentialsNotFound(err), err == nil && found.Secret == "":
		return none, nil
	case err != nil: // What it printed is left out, since the message goes into the log.
		return none, errors.New(program + " has failed")
	case found.Username == "<token>":
		return registry.AuthConfig{IdentityToken: found.Secret, ServerAddress: server}, nil
	}
	return registry.AuthConfig{Username: found.Username, Password: found.Secret, ServerAddress: server}, nil
}
