package vertex

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/support/json"
)

const (
	scope        = "https://www.googleapis.com/auth/cloud-platform"
	tokenTimeout = 30 * time.Second
)

// credentialsOf looks for credentials only when a token is needed, and again when one is refused.
func credentialsOf(settings Settings) polling.Credentials {
	if settings.TokenFile != "" {
		return polling.TokenFile(settings.TokenFile)
	}
	var mu sync.Mutex
	var source oauth2.TokenSource
	var last string
	return func(_ context.Context, refused string) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		if source == nil || (refused != "" && refused == last) {
			found, err := findCredentials(settings)
			if err != nil {
				return "", err
			}
			source = found.TokenSource
		}
		token, err := source.Token()
		if err != nil {
			source = nil // the key may be replaced
			return "", err
		}
		last = token.AccessToken
		return last, nil
	}
}

func findCredentials(settings Settings) (*google.Credentials, error) {
	// A token source keeps its context, and outlives the request that it is made for.
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, &http.Client{Timeout: tokenTimeout})
	switch {
	case settings.CredentialsFile != "":
	case settings.Endpoint+settings.LoggingEndpoint+settings.PermissionsEndpoint != "":
		return nil, errors.New("the default credentials go to Google's usual endpoints only; " +
			"give token_file or credentials_file")
	default:
		return google.FindDefaultCredentials(ctx, scope)
	}
	data, err := os.ReadFile(settings.CredentialsFile)
	if err != nil {
		return nil, err
	}
	// The operator has named the file, so it may be of any type.
	var file struct{ Type google.CredentialsType }
	if json.Unmarshal(data, &file) != nil || file.Type == "" {
		return nil, fmt.Errorf("%s is not a Google credentials file, which is JSON with a type; "+
			"for a bare token use token_file", settings.CredentialsFile)
	}
	return google.CredentialsFromJSONWithType(ctx, data, file.Type, scope)
}
