package jobspec

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// VertexSettings are the keys of a backend of kind vertex.
type VertexSettings struct {
	Project             string                  `json:"project,omitempty"`
	Region              string                  `json:"region,omitempty"`
	Quota               map[string]int          `json:"quota,omitempty" jsonschema:"the most GPUs at once by accelerator type, and under CPU the most cores of machines without any; the default is 8 of each and 256 cores"`
	MachineTypes        []string                `json:"machine_types,omitempty" jsonschema:"the only ones to offer; absent: all"`
	SpotPrices          map[string]events.Price `json:"spot_prices,omitempty" jsonschema:"per hour, by machine"`
	CUDA                events.Version          `json:"cuda,omitempty" jsonschema:"the newest CUDA version that Vertex AI's driver runs; absent: no job with min_cuda fits"`
	ServiceAccounts     []string                `json:"service_accounts,omitempty" jsonschema:"those that jobs may run as, the default first; absent: Vertex AI's own service agent"`
	Networks            []string                `json:"networks,omitempty" jsonschema:"those that jobs may be peered with, the default first; absent: none"`
	CredentialsFile     string                  `json:"credentials_file,omitempty" jsonschema:"a Google credentials file, such as a service account's key; absent: token_file, else Application Default Credentials"`
	LoggingEndpoint     string                  `json:"logging_endpoint,omitempty" jsonschema:"the URL of Cloud Logging; it goes with endpoint"`
	PermissionsEndpoint string                  `json:"permissions_endpoint,omitempty" jsonschema:"the URL of Resource Manager, which berth doctor asks; it goes with endpoint"`
	RequestsPerMinute   VertexRates             `json:"requests_per_minute,omitzero" jsonschema:"berth's part of the project's request quotas"`
	ListingLag          events.Duration         `json:"listing_lag,omitempty" jsonschema:"how long a new job or a line of output may take to be listed; the default is 30s"`
}

// VertexRates are requests per minute.
type VertexRates struct {
	Create int `json:"create,omitempty" jsonschema:"creating jobs; the default is 45"`
	Manage int `json:"manage,omitempty" jsonschema:"listing, cancelling and deleting jobs; the default is 300"`
	Logs   int `json:"logs,omitempty" jsonschema:"reading Cloud Logging; the default is 40"`
}

// VertexCPUQuota is the key of VertexSettings.Quota for the machines without GPUs.
const VertexCPUQuota = "CPU"

func checkVertex(ps *document.Problems, field, folder string, backend *BackendSettings) {
	v := &backend.VertexSettings
	expect := func(at, text, pattern, what, example string) {
		if text == "" {
			ps.Add(at, "%s is missing; give one like %s", what, example)
		} else if !matches(pattern, text) {
			ps.Add(at, "%.80q is not %s; give one like %s", text, what, example)
		}
	}
	expect(document.Child(field, "project"), v.Project, `[a-z0-9][-a-z0-9.:]*`, "a project's ID", "my-project")
	expect(document.Child(field, "region"), v.Region, `[a-z]+-[a-z]+[0-9]+`, "a region", "europe-west4")
	for i, account := range v.ServiceAccounts {
		expect(document.Element(document.Child(field, "service_accounts"), i), account, `[-\w.]+@[-\w.]+`, "a service account", "trainer@my-project.iam.gserviceaccount.com")
	}
	for i, network := range v.Networks {
		expect(document.Element(document.Child(field, "networks"), i), network, `projects/[0-9]+/global/networks/`+dnsLabel, "a network's path with the project's number", "projects/12345/global/networks/training")
	}
	for _, key := range []string{"create", "logs", "manage"} {
		if rates := v.RequestsPerMinute; map[string]int{"create": rates.Create, "logs": rates.Logs, "manage": rates.Manage}[key] < 0 {
			ps.Add(document.Child(document.Child(field, "requests_per_minute"), key), "this is below 0; give a number above 0, or remove it")
		}
	}
	checkVertexCapacity(ps, field, backend)
	checkVertexAccess(ps, field, backend)
	v.CredentialsFile = within(folder, v.CredentialsFile)
}

func checkVertexCapacity(ps *document.Problems, field string, backend *BackendSettings) {
	accelerators := append(vertexNames(func(m VertexMachine) string { return m.Accelerator }), VertexCPUQuota)
	for _, name := range slices.Sorted(maps.Keys(backend.Quota)) {
		at := document.Child(document.Child(field, "quota"), name)
		checkAmong(ps, at, name, "an accelerator type", accelerators)
		if backend.Quota[name] < 0 {
			ps.Add(at, "this is below 0; give the most that may be used at once")
		}
	}
	for i, name := range backend.MachineTypes {
		checkAmong(ps, document.Element(document.Child(field, "machine_types"), i), name, "a machine type", vertexTypes())
	}
	names := vertexNames(func(m VertexMachine) string { return m.Name })
	for i, prices := range []map[string]events.Price{backend.Prices, backend.SpotPrices} {
		for _, name := range slices.Sorted(maps.Keys(prices)) {
			checkAmong(ps, document.Child(document.Child(field, []string{"prices", "spot_prices"}[i]), name), name, "a machine", names)
		}
	}
}

// checkVertexAccess keeps Google's own credentials from ever going to an endpoint that is not Google's by default.
func checkVertexAccess(ps *document.Problems, field string, backend *BackendSettings) {
	checkEndpoint(ps, document.Child(field, "logging_endpoint"), backend.LoggingEndpoint)
	checkEndpoint(ps, document.Child(field, "permissions_endpoint"), backend.PermissionsEndpoint)
	checkFilePath(ps, document.Child(field, "credentials_file"), backend.CredentialsFile)
	switch own := backend.Endpoint != ""; {
	case backend.TokenFile != "" && backend.CredentialsFile != "":
		ps.Add(document.Child(field, "credentials_file"), "token_file gives the credentials too; remove one")
	case own && backend.LoggingEndpoint == "":
		ps.Add(document.Child(field, "endpoint"), "the jobs' output comes from another API; give logging_endpoint too")
	case !own && backend.LoggingEndpoint+backend.PermissionsEndpoint != "":
		ps.Add(document.Child(field, "endpoint"), "this is missing, and logging_endpoint and permissions_endpoint go with it; give it, or remove those")
	case own && backend.TokenFile+backend.CredentialsFile == "":
		ps.Add(document.Child(field, "endpoint"), "the default credentials go to Google's usual endpoints only; give token_file or credentials_file")
	}
}

// checkAmong suggests the nearest name, or else those that have the text in them.
func checkAmong(ps *document.Problems, field, name, what string, known []string) {
	if slices.Contains(known, name) {
		return
	}
	like := slices.DeleteFunc(slices.Clone(known), func(other string) bool { return !strings.Contains(strings.ToLower(other), strings.ToLower(name)) })
	if len(like) == 0 || len(like) > 4 {
		like = []string{cmp.Or(document.Nearest(name, known), "one like "+known[len(known)/2])}
	}
	ps.Add(field, "%.80q is not %s of Vertex AI that berth knows; write %s", name, what, strings.Join(like, " or "))
}

func VertexVolumeFault(volume events.Volume) string {
	if volume.Docker+volume.Claim+volume.From != "" || volume.Server == "" || !path.IsAbs(volume.Path) {
		return "on Vertex AI a volume is an NFS share; give only server and an absolute path, like {server: 10.0.0.2, path: /share}"
	} else if _, err := netip.ParseAddr(volume.Server); err != nil {
		return "Vertex AI takes an NFS server by its IP address; write server like 10.0.0.2"
	}
	return ""
}
