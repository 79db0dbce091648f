package jobspec

import (
	"cmp"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// The kinds of backend, besides events.HostsBackend.
const (
	KindKubernetes = "kubernetes"
	KindLepton     = "lepton"
	KindVertex     = "vertex"
)

// BackendSettings declares a place where jobs can run, besides the hosts.
type BackendSettings struct {
	Name         string   `json:"name"`
	Kind         string   `json:"kind" jsonschema:"kubernetes, lepton or vertex"`
	Paid         bool     `json:"paid,omitempty" jsonschema:"only jobs that name the backend may use it"`
	AllowedTeams []string `json:"allowed_teams,omitempty" jsonschema:"the only teams that may use a paid backend; absent: all"`
	KubernetesSettings
	CloudSettings
	LeptonSettings
	VertexSettings
}

// CloudSettings are the keys that the kinds lepton and vertex share.
type CloudSettings struct {
	Endpoint     string                  `json:"endpoint,omitempty" jsonschema:"the URL of the API, if it is not the vendor's usual one"`
	TokenFile    string                  `json:"token_file,omitempty" jsonschema:"a file with a bearer token, which is read again when the token is refused"`
	Poll         events.Duration         `json:"poll,omitempty" jsonschema:"the time between looks at the jobs and the capacity; the default is 10s"`
	Prices       map[string]events.Price `json:"prices,omitempty" jsonschema:"per hour, by shape or machine type"`
	QueueTimeout events.Duration         `json:"queue_timeout,omitempty" jsonschema:"how long a job may wait there before it is placed again; the default is 30m"`
}

func (c *CloudSettings) check(ps *document.Problems, field, folder string) {
	checkEndpoint(ps, document.Child(field, "endpoint"), c.Endpoint)
	checkFilePath(ps, document.Child(field, "token_file"), c.TokenFile)
	c.TokenFile = within(folder, c.TokenFile)
}

func checkEndpoint(ps *document.Problems, field, text string) {
	if endpoint, err := url.Parse(text); text != "" && (err != nil || endpoint.Host == "" || (endpoint.Scheme != "https" && endpoint.Scheme != "http")) {
		ps.Add(field, "%.80q is not a URL; write it like https://host/path", text)
	}
}

// ownKeys has, for each kind, the keys that not every kind takes.
func ownKeys() map[string][]string {
	cloud := document.KeysOf(reflect.TypeFor[CloudSettings]()).Names
	return map[string][]string{
		events.HostsBackend: {},
		KindKubernetes:      document.KeysOf(reflect.TypeFor[KubernetesSettings]()).Names,
		KindLepton:          slices.Concat(cloud, document.KeysOf(reflect.TypeFor[LeptonSettings]()).Names),
		KindVertex:          slices.Concat(cloud, document.KeysOf(reflect.TypeFor[VertexSettings]()).Names),
	}
}

// CheckBackends also makes paths relative to the folder of the settings file.
func CheckBackends(ps *document.Problems, backends []BackendSettings, positions document.Positions, folder string) {
	keys := ownKeys()
	kinds := slices.Sorted(maps.Keys(keys))
	taken := map[string]bool{}
	for i := range backends {
		backend, field := &backends[i], document.Element("backends", i)
		switch backend.Kind {
		case KindKubernetes:
			checkKubernetes(ps, field, &backend.KubernetesSettings)
			backend.Kubeconfig, backend.PodTemplate = within(folder, backend.Kubeconfig), within(folder, backend.PodTemplate)
		case events.HostsBackend:
			if backend.Name != backend.Kind || backend.Paid {
				ps.Add(field, "the hosts are always the backend hosts, and cost nothing; remove this entry")
			}
		case KindLepton:
			backend.LeptonSettings.check(ps, field, folder)
		case KindVertex:
			checkVertex(ps, field, folder, backend)
		default:
			ps.Add(document.Child(field, "kind"), "%q is not a kind of backend; write %s", backend.Kind, cmp.Or(document.Nearest(backend.Kind, kinds), "kubernetes, lepton or vertex"))
			continue
		}
		if backend.Kind == KindLepton || backend.Kind == KindVertex {
			backend.CloudSettings.check(ps, field, folder)
			// A slip must not spend money, so a cloud is paid unless the settings say otherwise.
			if _, typed := positions[document.Child(field, "paid")]; !typed {
				backend.Paid = true
			}
		}
		if len(backend.AllowedTeams) > 0 && !backend.Paid {
			ps.Add(document.Child(field, "allowed_teams"), "only a paid backend is kept for some teams; add paid: true, or remove this")
		}
		for at, team := range backend.AllowedTeams {
			if !events.ValidName(team) {
				ps.Add(document.Element(document.Child(field, "allowed_teams"), at), "%.80q cannot name a team; use a-z, 0-9, _ and -", team)
			}
		}
		switch name := backend.Name; {
		case !matches(dnsLabel, name):
			ps.Add(document.Child(field, "name"), "%q cannot name a backend; %s", name, dnsLabelAdvice)
		case keys[name] != nil && name != backend.Kind:
			ps.Add(document.Child(field, "name"), "%s is the name of another kind of backend, so a job could not tell them apart; choose another", name)
		case taken[name]:
			ps.Add(document.Child(field, "name"), "two backends are called %s; rename one", name)
		}
		taken[backend.Name] = true
		refused := slices.Clone(keys[backend.Kind])
		for _, kind := range kinds {
			for _, key := range keys[kind] {
				if _, typed := positions[document.Child(field, key)]; typed && !slices.Contains(refused, key) {
					refused = append(refused, key)
					ps.Add(document.Child(field, key), "this is for a backend of kind %s, not %s; remove it", kind, backend.Kind)
				}
			}
		}
	}
}

func within(folder, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}

func checkFilePath(ps *document.Problems, field, path string) {
	if strings.HasPrefix(path, "~") {
		ps.Add(field, "no shell reads this file, so ~ is not the home folder; write the full path")
	}
}

const (
	dnsLabel       = `[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`
	dnsLabelAdvice = "use up to 63 of a-z, 0-9 and -, with no - at either end"
)

// matches compiles its pattern each time, so that a command which reads no settings never does.
func matches(pattern, text string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(text)
}
