package docker

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/types"
	"github.com/moby/moby/api/types/registry"
)

// helperTimeout bounds a credential helper, which may be waiting for a keyring to be unlocked.
const helperTimeout = 30 * time.Second

// findLogin reads what docker login has left in a folder, or with a helper. Without one, the login is zero.
func findLogin(ctx context.Context, folder, host string) (registry.AuthConfig, error) {
	if folder == "" { // Docker's loader would choose a folder
		return registry.AuthConfig{}, nil
	}
	file, err := config.Load(folder)
	if err != nil {
		return registry.AuthConfig{}, err
	}
	if host == "docker.io" {
		host = "https://index.docker.io/v1/" // as docker login names it
	}
	helper := "docker-credential-" + cmp.Or(file.CredentialHelpers[host], file.CredentialsStore)
	logins := make(chan types.AuthConfig, 1)
	go func() {
		defer close(logins)
		login, err := file.GetAuthConfig(host)
		if err == nil && !hasSecret(login) { // a login may be in the file although a helper is named
			file.CredentialsStore, file.CredentialHelpers = "", nil
			login, err = file.GetAuthConfig(host)
		}
		if err == nil {
			logins <- login
		}
	}()
	select {
	case login, answered := <-logins:
		if !answered { // What it printed is left out, since the message goes into the log.
			_, missing := exec.LookPath(helper)
			return registry.AuthConfig{}, cmp.Or(missing, errors.New(helper+" has failed"))
		} else if !hasSecret(login) {
			return registry.AuthConfig{}, nil
		}
		return registry.AuthConfig{
			Username:      login.Username,
			Password:      login.Password,
			IdentityToken: login.IdentityToken,
			ServerAddress: login.ServerAddress,
		}, nil
	case <-time.After(helperTimeout):
		return registry.AuthConfig{}, errors.New(helper + " does not answer")
	case <-ctx.Done():
		return registry.AuthConfig{}, ctx.Err()
	}
}

func hasSecret(login types.AuthConfig) bool { return login.Password != "" || login.IdentityToken != "" }
