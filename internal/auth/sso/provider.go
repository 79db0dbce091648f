package sso

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const providerTimeout = 15 * time.Second

// provider is asked nothing until it is needed, so that berth starts while it is down.
type provider struct {
	config.SSO
	http       *http.Client
	discovered atomic.Pointer[endpoints]
}

type endpoints struct {
	*oidc.Provider
	oauth oauth2.Config
	// needsConsent is true if the provider may ignore the scope offline_access without prompt=consent.
	needsConsent bool
}

// newHTTPClient trusts the authority in a file, or without one the system's. It follows no redirect, which would
// take a secret along.
func newHTTPClient(authority string, timeout time.Duration) (*http.Client, error) {
	certificates, err := certs.Read(authority)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if certificates != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(certificates))
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: stay}, nil
}

// open returns the context for calls to the provider, and its endpoints.
func (p *provider) open(ctx context.Context) (context.Context, *endpoints, error) {
	ctx = oidc.ClientContext(ctx, p.http)
	if known := p.discovered.Load(); known != nil {
		return ctx, known, nil
	}
	var metadata struct {
		Scopes []string `json:"scopes_supported"`
		// Only Entra ID has this. Told to ask for consent, it turns away all whose admin has consented for them.
		EntraCloud string `json:"cloud_instance_name"`
	}
	found, err := oidc.NewProvider(ctx, p.Issuer)
	if err == nil {
		err = found.Claims(&metadata)
	}
	if err != nil {
		return ctx, nil, fmt.Errorf("the provider %s cannot be asked: %.300s", p.Issuer, err.Error())
	}
	isUnknown := func(scope string) bool { return metadata.Scopes != nil && !slices.Contains(metadata.Scopes, scope) }
	scopes := p.Scopes
	if scopes == nil {
		scopes = slices.DeleteFunc([]string{"profile", "email", "groups", oidc.ScopeOfflineAccess}, isUnknown)
	}
	oauth := oauth2.Config{
		ClientID:     p.ClientID,
		ClientSecret: p.ClientSecret,
		Endpoint:     found.Endpoint(),
		Scopes:       append([]string{oidc.ScopeOpenID}, scopes...),
	}
	// Left to find out, the library would send a code or a refresh token twice.
	oauth.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	needsConsent := slices.Contains(scopes, oidc.ScopeOfflineAccess) && metadata.EntraCloud == ""
	p.discovered.Store(&endpoints{found, oauth, needsConsent})
	return ctx, p.discovered.Load(), nil
}

// objection is the provider's considered answer, as opposed to its failure to give one. It is the error's code.
type objection string

func (o objection) Error() string { return fmt.Sprintf("the provider answers %.60q", string(o)) }

// withoutSecrets drops the text of the provider's answer, which may quote the request.
func withoutSecrets(err error) error {
	answer, answered := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case !answered:
		return fmt.Errorf("the provider does not answer: %w", err)
	case answer.ErrorCode == "",
		answer.Response.StatusCode >= http.StatusInternalServerError,
		answer.Response.StatusCode == http.StatusTooManyRequests && answer.ErrorCode != slowDown:
		return fmt.Errorf("the provider answers with status %d", answer.Response.StatusCode)
	}
	return objection(answer.ErrorCode)
}

// person is what the provider says of someone.
type person struct {
	subject, name string
	groups        []string
	// nonce is that of the ID token.
	nonce string
}

// identify checks the tokens of an answer. At a renewal no name is needed, and there may be no ID token.
func (p *provider) identify(ctx context.Context, token *oauth2.Token, isRenewal bool) (who person, err error) {
	ctx, at, err := p.open(ctx)
	if err != nil {
		return who, err
	}
	claims := map[string]any{}
	raw, _ := token.Extra("id_token").(string)
	if raw != "" || !isRenewal {
		id, err := at.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, raw)
		if err == nil {
			err = id.Claims(&claims)
		}
		party, _ := claims["azp"].(string)
		if err == nil && cmp.Or(party, p.ClientID) != p.ClientID {
			err = fmt.Errorf("it was issued to the client %q", party)
		}
		if err != nil {
			return who, fmt.Errorf("the provider's ID token is not valid: %.300s", err.Error())
		}
		who.subject = id.Subject
		who.nonce = id.Nonce
	}
	// A provider may keep all but the subject out of the ID token.
	lacksClaims := claims[p.GroupsClaim] == nil || (claims[p.NameClaim] == nil && !isRenewal)
	if lacksClaims && at.UserInfoEndpoint() != "" {
		more := map[string]any{}
		info, err := at.UserInfo(ctx, oauth2.StaticTokenSource(token))
		if err == nil {
			err = info.Claims(&more)
		}
		if err != nil {
			cause := strings.ReplaceAll(err.Error(), token.AccessToken, "***")
			return who, fmt.Errorf("the provider's userinfo cannot be read: %.300s", cause)
		}
		who.subject = cmp.Or(who.subject, info.Subject)
		if info.Subject != who.subject {
			return who, errors.New("the provider's userinfo is about another person than its ID token")
		}
		maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
		maps.Copy(more, claims)
		claims = more
	}
	if who.subject == "" {
		return who, errors.New("the provider does not say who has signed in")
	}
	who.name, _ = claims[p.NameClaim].(string)
	who.groups = textsIn(claims[p.GroupsClaim])
	return who, nil
}

// textsIn takes a list, or the one text that some providers give for a list of one.
func textsIn(claim any) (texts []string) {
	list, isList := claim.([]any)
	if !isList {
		list = []any{claim}
	}
	for _, element := range list {
		if text, isText := element.(string); isText {
			texts = append(texts, text)
		}
	}
	return texts
}

func (p *provider) rightsOf(who person) (rights auth.Rights, err error) {
	for _, group := range who.groups {
		rights.Admin = rights.Admin || slices.Contains(p.Admins, group)
		if team := p.Teams[group]; team != "" {
			rights.Teams = append(rights.Teams, team)
		}
	}
	slices.Sort(rights.Teams)
	rights.Teams = slices.Compact(rights.Teams)
	switch {
	case len(rights.Teams) > 0:
	case rights.Admin:
		rights.Teams = []string{client.DefaultTeam}
	case len(who.groups) == 0:
		err = auth.Refuse(events.CodeForbidden, "the provider names no group of yours in the claim %s, "+
			"and berth lets in only the groups in sso.teams and sso.admins", p.GroupsClaim)
	default:
		err = auth.Refuse(events.CodeForbidden, "none of your groups (%.300s) is in sso.teams or sso.admins of "+
			"berth's settings; ask an admin which one to join", strings.Join(who.groups, ", "))
	}
	return rights, err
}
