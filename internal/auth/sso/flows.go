package sso

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// The gateway's routes for the two steps of each flow, and the page to which the provider sends a browser back.
const (
	DeviceStartPath   = "/sso/device"
	DeviceFinishPath  = "/sso/device/token"
	BrowserStartPath  = "/sso/browser"
	BrowserFinishPath = "/sso/browser/token"
	CallbackPath      = "/sso/callback"
)

const (
	// flowLife is how long a person has for signing in, unless the provider gives less.
	flowLife = 15 * time.Minute
	// These are from RFC 8628.
	deviceGrant    = "urn:ietf:params:oauth:grant-type:device_code"
	stillPending   = "authorization_pending"
	slowDown       = "slow_down"
	defaultSeconds = 5
)

// flow is what the second step needs of the first. The client carries it, encrypted, so any gateway can take either.
type flow struct {
	Until      time.Time `json:"until"`
	DeviceCode string    `json:"device_code,omitempty"`
	Verifier   string    `json:"verifier,omitempty"`
	Nonce      string    `json:"nonce,omitempty"`
	Redirect   string    `json:"redirect,omitempty"`
}

// Start asks to sign in.
type Start struct {
	// Origin is the address at which a browser sees berth. The provider takes only those that are registered.
	Origin string `json:"origin,omitempty"`
}

// Started says where the person signs in.
type Started struct {
	URL  string `json:"url"`
	Flow []byte `json:"flow"`
	// State comes back with a browser.
	State string `json:"state,omitempty"`
	// UserCode and Seconds, the time between two polls, are for the device flow.
	UserCode string `json:"user_code,omitempty"`
	Seconds  int64  `json:"seconds,omitempty"`
}

// Finish asks for the login.
type Finish struct {
	Flow []byte `json:"flow"`
	Code string `json:"code,omitempty"`
	Team string `json:"team,omitempty"`
}

// Finished has a browser's bearer token, or a machine's ticket. Without either, the person has yet to sign in.
type Finished struct {
	Token    string   `json:"token,omitempty"`
	SlowDown bool     `json:"slow_down,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (s *Service) seal(path string, f flow) []byte {
	f.Until = time.Now().Add(flowLife)
	data, _ := json.Marshal(f) // texts and a time always encode
	return s.Vault.Seal(path, data)
}

func (s *Service) unseal(path string, sealed []byte) (f flow, _ error) {
	data, err := s.Vault.Unseal(path, sealed, "the sign-in")
	if err != nil || json.Unmarshal(data, &f) != nil {
		return f, auth.Refuse(events.CodeInvalid, "that sign-in was not begun here; start again")
	}
	if time.Now().After(f.Until) {
		return f, auth.Refuse(events.CodeForbidden, "the sign-in has taken too long; start again")
	}
	return f, nil
}

// explain makes the provider's objection a refusal. Any other error may be gone at the next try.
func explain(err error) error {
	err = withoutSecrets(err)
	code, objects := errors.AsType[objection](err)
	if !objects {
		return err
	}
	meaning := map[objection]string{
		"access_denied": "the sign-in was denied",
		"expired_token": "the sign-in has taken too long; start again",
		invalidGrant:    "the code has been used or has expired; start again",
	}[code]
	return auth.Refuse(events.CodeForbidden, "%v: %s", err,
		cmp.Or(meaning, "an admin must compare the sso settings with what is registered there"))
}

// StartDevice begins the flow of berth login.
func (s *Service) StartDevice(ctx context.Context, _ Start) (Started, error) {
	ctx, at, err := s.provider.open(ctx)
	if err != nil {
		return Started{}, err
	}
	if at.oauth.Endpoint.DeviceAuthURL == "" {
		return Started{}, auth.Refuse(events.CodeUnsupported,
			"the provider %s does not offer the device flow", s.provider.Issuer)
	}
	// A provider that demands PKCE of a client may do so in this flow too. Any other ignores it.
	verifier := oauth2.GenerateVerifier()
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier)}
	if s.provider.ClientSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", s.provider.ClientSecret))
	}
	device, err := at.oauth.DeviceAuth(ctx, options...)
	if err != nil {
		return Started{}, explain(err)
	}
	return Started{
		URL:      cmp.Or(device.VerificationURIComplete, device.VerificationURI),
		Flow:     s.seal(DeviceFinishPath, flow{DeviceCode: device.DeviceCode, Verifier: verifier}),
		UserCode: device.UserCode,
		Seconds:  cmp.Or(device.Interval, defaultSeconds),
	}, nil
}

// FinishDevice asks the provider once.
func (s *Service) FinishDevice(ctx context.Context, asked Finish) (Finished, error) {
	f, err := s.unseal(DeviceFinishPath, asked.Flow)
	if err != nil {
		return Finished{}, err
	}
	ticket, err := s.addresses()
	if err != nil {
		return Finished{}, err
	}
	ctx, at, err := s.provider.open(ctx)
	if err != nil {
		return Finished{}, err
	}
	// DeviceAccessToken would poll until the end, and so tie the flow to this gateway.
	token, err := at.oauth.Exchange(ctx, "", oauth2.VerifierOption(f.Verifier),
		oauth2.SetAuthURLParam("grant_type", deviceGrant), oauth2.SetAuthURLParam("device_code", f.DeviceCode))
	if err != nil {
		code, _ := errors.AsType[objection](withoutSecrets(err))
		if code == stillPending || code == slowDown {
			return Finished{SlowDown: code == slowDown}, nil
		}
		return Finished{}, explain(err)
	}
	credentials, warnings, err := s.admit(ctx, signIn{token: token, team: asked.Team})
	if err != nil {
		return Finished{}, err
	}
	credentials.NATSURL = ticket.Config.NATSURL
	ticket.Config = credentials
	return Finished{Token: ticket.String(), Warnings: warnings}, nil
}

// addresses returns a ticket that has no credentials yet.
func (s *Service) addresses() (auth.Ticket, error) {
	stack, err := client.ReadConfig(s.Home)
	if err != nil {
		return auth.Ticket{}, fmt.Errorf("the gateway does not know the address of NATS: %w", err)
	}
	if s.provider.NATSURL != "" {
		stack.NATSURL = s.provider.NATSURL
		stack.PublicHost = ""
	}
	return auth.NewTicket(stack)
}

// StartBrowser begins the dashboard's flow.
func (s *Service) StartBrowser(ctx context.Context, asked Start) (Started, error) {
	_, at, err := s.provider.open(ctx)
	if err != nil {
		return Started{}, err
	}
	f := flow{Verifier: oauth2.GenerateVerifier(), Nonce: rand.Text(), Redirect: asked.Origin + CallbackPath}
	options := []oauth2.AuthCodeOption{
		oauth2.S256ChallengeOption(f.Verifier),
		oidc.Nonce(f.Nonce),
		oauth2.SetAuthURLParam("redirect_uri", f.Redirect),
	}
	if at.needsConsent {
		options = append(options, oauth2.ApprovalForce)
	}
	state := rand.Text()
	return Started{URL: at.oauth.AuthCodeURL(state, options...), Flow: s.seal(BrowserFinishPath, f), State: state}, nil
}

// FinishBrowser takes the code with which the provider has sent the browser back.
func (s *Service) FinishBrowser(ctx context.Context, asked Finish) (Finished, error) {
	f, err := s.unseal(BrowserFinishPath, asked.Flow)
	if err != nil {
		return Finished{}, err
	}
	ctx, at, err := s.provider.open(ctx)
	if err != nil {
		return Finished{}, err
	}
	token, err := at.oauth.Exchange(ctx, asked.Code,
		oauth2.VerifierOption(f.Verifier), oauth2.SetAuthURLParam("redirect_uri", f.Redirect))
	if err != nil {
		return Finished{}, explain(err)
	}
	credentials, _, err := s.admit(ctx, signIn{token: token, nonce: f.Nonce, browser: true})
	return Finished{Token: credentials.Token}, err
}
