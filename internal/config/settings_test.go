package config_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

const settingsWithBackends = `version: 1
backends:
  - {name: lab, kind: kubernetes, kubeconfig: lab.yaml}
  - {name: vertex-eu, kind: vertex, paid: true, project: my-project, region: europe-west4}
volumes:
  datasets: {hosts: {path: /mnt/nfs}, lab: {claim: datasets}}
defaults: {time: 24h}
limits: {}
`

func settingsError(name string, data []byte) error {
	_, err := stack.Kinds.ReadSettings(name, data)
	return err
}

func TestSettingsFillInWhatIsLeftOut(t *testing.T) {
	for typed, want := range map[string]string{
		"": `{"defaults":{"grace":"30s"},"timeouts":{"unreachable":"30s","lost":"10m","start":"2m"},"limits":{"gang_size":2048,"request_size":"1MB","requests_per_second":100000,"open_calls":4096,"queued_per_user":200000,"queued_per_team":500000,"members_per_user":2000000,"members_per_team":5000000,"spec_bytes_per_user":"256MB","rejections_per_hour":1000,"output":"1GB"},"queue":{"half_life":"1d","patience":"12h"},"retention":{"age":"30d","jobs":100000}}`,
		"{nats: {password: 010}, defaults: {time: 24h, grace: null}, timeouts: {lost: 1h}, limits: {}}": `{"nats":{"password":"010"},` +
			`"defaults":{"time":"1d","grace":"30s"},"timeouts":{"unreachable":"30s","lost":"1h","start":"2m"},"limits":{"gang_size":2048,"request_size":"1MB","requests_per_second":100000,"open_calls":4096,"queued_per_user":200000,"queued_per_team":500000,"members_per_user":2000000,"members_per_team":5000000,"spec_bytes_per_user":"256MB","rejections_per_hour":1000,"output":"1GB"},"queue":{"half_life":"1d","patience":"12h"},"retention":{"age":"30d","jobs":100000}}`,
	} {
		settings, err := stack.Kinds.ReadSettings("config.yaml", []byte(typed))
		if got := documenttest.ToJSON(t, settings); err != nil || got != want {
			t.Errorf("%q\ngot  %s, %v\nwant %s", typed, got, err, want)
		}
	}
}

func TestBadSettings(t *testing.T) {
	documenttest.WantProblems(t, "config.yaml", settingsError, []documenttest.BadInput{
		{fault + "version: 2", "reads version 1"},
		{"version: 1\n" + fault + "default: {time: 1h}", "did you mean defaults?"},
		{"defaults:\n" + fault + "  time: 24", "has no unit"},
		{"defaults:\n" + fault + "  grace: 0", "cannot be 0"},
		{"timeouts:\n" + fault + "  start: 0s", "like 2m"},
		{"timeouts:\n" + fault + "  unreachable: 0", "at least 1s"},
		{"timeouts:\n" + fault + "  lost: 10s", "less than timeouts.unreachable"},
		{"limits:\n" + fault + "  gang_size: 0", "give 1 to 4096"},
		{"volumes:\n" + fault + "  data: {}", "say what it is on each backend"},
		{"volumes:\n" + fault + "  data: {lab: {claim: x}}", "there is no backend lab"},
		{"volumes:\n" + fault + "  data: {hosts: {path: mnt}}", "must be absolute"},
		{"volumes:\n" + fault + "  data: {hosts: {claim: x}}", "only Kubernetes has claims"},
		{"volumes:\n" + fault + "  data: {hosts: {path: /a, docker: b}}", "exactly one"},
		{"storage:\n" + fault + "  output: 1KB", "at least 1MB"},
	})
}

func TestBadBackends(t *testing.T) {
	const lab = "backends:\n- name: lab\n  kind: kubernetes\n"
	documenttest.WantProblems(t, "config.yaml", settingsError, []documenttest.BadInput{
		{"backends:\n" + fault + "- {name: lab, kind: kubernets}", "write kubernetes"},
		{"backends:\n" + fault + "- {name: Lab, kind: kubernetes}", "cannot name a backend"},
		{"backends:\n" + fault + "- {name: hosts, kind: kubernetes}", "another kind of backend"},
		{"backends:\n" + fault + "- {name: hosts, kind: hosts, namespace: x}", "for a backend of kind kubernetes"},
		{lab + fault + "- {name: lab, kind: kubernetes}", "two backends are called lab"},
		{lab + fault + "  region: eu", "for a backend of kind vertex"},
	})
}

func TestWholeFilesMeetTheirSchemas(t *testing.T) {
	documenttest.WantMeetsSchema(t, reflect.TypeFor[config.Fleet](), wholeFleet)
	documenttest.WantMeetsSchema(t, config.FileType(stack.Kinds.Config()), settingsWithBackends)
}

func FuzzSettingsAreRefusedWithALineOrReachTheFoldUnchanged(f *testing.F) {
	f.Add(settingsWithBackends)
	f.Add("defaults: {time: 1-12:00:00, grace: 1s}\ntimeouts: {unreachable: 2s, lost: 5s, start: 9s}\nlimits: {gang_size: 8}\n")
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := stack.Kinds.ReadSettings("config.yaml", []byte(text))
		if err != nil {
			documenttest.WantPlacedProblems(t, err)
			return
		}
		var logged events.Policy
		if err := json.Unmarshal([]byte(documenttest.ToJSON(t, settings.Policy)), &logged); err != nil || !reflect.DeepEqual(config.FillPolicy(logged), config.FillPolicy(settings.Policy)) {
			t.Errorf("%+v is folded as %+v, %v", settings.Policy, config.FillPolicy(logged), err)
		}
	})
}

const fault = documenttest.Fault

// The reference for the settings is made from these descriptions.
func TestEverySettingHasADescription(t *testing.T) {
	var check func(path string, of reflect.Type)
	check = func(path string, of reflect.Type) {
		for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, of.Kind()) {
			of = of.Elem()
		}
		if of.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(of) {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if key == "" || key == "-" {
				continue
			}
			if field.Tag.Get("jsonschema") == "" {
				t.Errorf("%s%s has no description", path, key)
			}
			check(path+key+".", field.Type)
		}
	}
	check("", config.FileType(stack.Kinds.Config()))
}
