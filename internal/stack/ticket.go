package stack

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
)

// ticketPrefix carries the format's version.
const ticketPrefix = "berth1."

// Ticket is all that another machine needs to log in, as a user or to join as an agent.
type Ticket struct {
	// Config has no paths.
	Config client.Config `json:"config"`
	// Agent is the name of the agent that may join with it.
	Agent string `json:"agent,omitempty"`
	// Owner is the user who owns that agent.
	Owner string `json:"owner,omitempty"`
	// NATSCA and HTTPCA are certificates, in PEM. An HTTPCA that is the same is left out.
	NATSCA string `json:"nats_ca,omitempty"`
	HTTPCA string `json:"http_ca,omitempty"`
}

// NewTicket takes the addresses and the certificates of a config, and none of its credentials.
func NewTicket(from client.Config) (ticket Ticket, err error) {
	ticket.Config = client.Config{Version: disk.Version, NATSURL: publicURLs(from.NATSURL, from.PublicHost), HTTPURL: publicURLs(from.HTTPURL, from.PublicHTTPHost)}
	ticket.NATSCA, err = readCertificates(from.NATSCA)
	if err == nil && from.HTTPCA != from.NATSCA {
		ticket.HTTPCA, err = readCertificates(from.HTTPCA)
	}
	return ticket, err
}

func publicURLs(list, host string) string {
	var urls []string
	for text := range strings.SplitSeq(list, ",") {
		if !strings.Contains(text, "://") && text != "" {
			text = "nats://" + strings.TrimSpace(text)
		}
		if parsed, err := url.Parse(strings.TrimSpace(text)); err == nil && text != "" {
			parsed.User = nil
			if host != "" && isLoopback(parsed.Hostname()) {
				parsed.Host = net.JoinHostPort(host, parsed.Port())
			}
			urls = append(urls, parsed.String())
		}
	}
	return strings.Join(urls, ",")
}

// IsLocal reports whether the ticket is of use only on this machine.
func (t Ticket) IsLocal() bool {
	first, _, _ := strings.Cut(t.Config.NATSURL, ",")
	parsed, err := url.Parse(first)
	return err == nil && isLoopback(parsed.Hostname())
}

// String is the ticket as one word for a shell.
func (t Ticket) String() string {
	data, _ := json.Marshal(t) // strings always encode
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// ParseTicket reads what String wrote. An error never quotes it.
func ParseTicket(text string) (ticket Ticket, err error) {
	encoded, found := strings.CutPrefix(strings.TrimSpace(text), ticketPrefix)
	if !found {
		return ticket, fmt.Errorf("that is no token of berth user, or one from a newer berth; a token starts with %s", ticketPrefix)
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(data, &ticket) != nil || ticket.Config.NATSURL == "" || ticket.Config.NATSPassword == "" {
		return Ticket{}, errors.New("the token is damaged; copy all of it, on one line")
	}
	given := ticket.Config
	ticket.Config = client.Config{
		Version: disk.Version, NATSURL: given.NATSURL, NATSUser: given.NATSUser, NATSPassword: given.NATSPassword,
		Team: given.Team, User: given.User, HTTPURL: given.HTTPURL, Token: given.Token,
	}
	return ticket, nil
}

// unpack writes the certificates into a folder, and returns the config with their paths.
func (t Ticket) unpack(folder string) (config client.Config, err error) {
	config = t.Config
	config.NATSCA, err = saveCertificates(filepath.Join(folder, authorityFile), t.NATSCA)
	if err == nil {
		config.HTTPCA, err = saveCertificates(filepath.Join(folder, "http-"+authorityFile), t.HTTPCA)
	}
	if config.HTTPCA == "" && strings.HasPrefix(config.HTTPURL, "https:") {
		config.HTTPCA = config.NATSCA
	}
	return config, err
}

// LogIn makes commands with this home act as the ticket's user, once the stack has let them in.
func LogIn(home string, ticket Ticket) error {
	if _, err := os.Stat(accountsPath(home)); err == nil {
		return fmt.Errorf("%s is the home of a stack, and its login would be lost; set another BERTH_HOME", home)
	}
	trial, err := os.MkdirTemp("", "berth-login-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(trial) }() // it has only public certificates
	config, err := ticket.unpack(trial)
	if err != nil {
		return err
	}
	berth, err := client.Connect(config)
	if err != nil {
		return err
	}
	berth.Close()
	err = os.MkdirAll(home, 0o700)
	if err == nil {
		config, err = ticket.unpack(home)
	}
	if err != nil {
		return err
	}
	return disk.Write(filepath.Join(home, client.ConfigFile), config)
}
