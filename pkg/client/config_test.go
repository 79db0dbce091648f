package client_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/pkg/client"
)

type environment map[string]string

func (e environment) get(name string) string { return e[name] }

func homeWith(t *testing.T, config string) string {
	t.Helper()
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, client.ConfigFile), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return home
}

func TestLoadConfig(t *testing.T) {
	home := homeWith(t, `{"version": 1, "nats_url": "nats://file.invalid", "team": "team-a", "user": "user-a", "token": "t", "later": true}`)
	for name, c := range map[string]struct {
		env  environment
		want client.Config
	}{
		"the home alone": {
			environment{"BERTH_HOME": home},
			client.Config{Version: 1, NATSURL: "nats://file.invalid", Team: "team-a", User: "user-a", Token: "t"},
		},
		"variables win": {
			environment{"BERTH_HOME": home, "BERTH_TEAM": "team-b", "BERTH_TOKEN": "u"},
			client.Config{Version: 1, NATSURL: "nats://file.invalid", Team: "team-b", User: "user-a", Token: "u"},
		},
		"variables alone": {
			environment{"HOME": t.TempDir(), "NATS_URL": "nats://env.invalid", "USER": "User.B"},
			client.Config{Version: 1, NATSURL: "nats://env.invalid", Team: client.DefaultTeam, User: "user-b"},
		},
	} {
		if got, err := client.LoadConfig(c.env.get); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestLoadConfigSaysWhatIsWrong(t *testing.T) {
	if _, err := client.LoadConfig(environment{"BERTH_HOME": t.TempDir()}.get); !errors.Is(err, client.ErrNoStack) {
		t.Errorf("an empty home gave %v", err)
	}
	for content, want := range map[string]string{"{": "is damaged", `{"version": 2}`: "upgrade"} {
		if _, err := client.LoadConfig(environment{"BERTH_HOME": homeWith(t, content)}.get); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestConnectNeverFallsBackOnADefaultServer(t *testing.T) {
	if _, err := client.Connect(client.Config{}); !errors.Is(err, client.ErrNoStack) {
		t.Errorf("got %v", err)
	}
}

func TestServersHidesCredentials(t *testing.T) {
	config := client.Config{NATSURL: "nats://user-a:p@ss@one.invalid:4222, nats://two.invalid"}
	if got, want := config.Servers(), "one.invalid:4222, nats://two.invalid"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
