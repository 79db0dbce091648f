package telemetry

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// The SDK reads most OTEL_* variables itself, and carries on with a default where one is bad.
// They are checked here first, so that a slip is an error and spans never go somewhere else.

const protocolGRPC = "grpc"

// variable is a setting, with the name under which it was found.
type variable struct{ name, value string }

func lookup(name string) variable { return variable{name, strings.TrimSpace(os.Getenv(name))} }

// exporterSetting prefers the form that is for traces alone.
func exporterSetting(suffix string) variable {
	own := lookup("OTEL_EXPORTER_OTLP_TRACES_" + suffix)
	if own.value != "" {
		return own
	}
	return lookup("OTEL_EXPORTER_OTLP_" + suffix)
}

func (v variable) oneOf(choices ...string) error {
	if v.value == "" || slices.Contains(choices, strings.ToLower(v.value)) {
		return nil
	}
	return fmt.Errorf("%s is %q; berth knows %s", v.name, v.value, strings.Join(choices, ", "))
}

func (v variable) is(choice string) bool { return strings.EqualFold(v.value, choice) }

func (v variable) positive() error {
	number, err := strconv.Atoi(v.value)
	if v.value != "" && (err != nil || number <= 0) {
		return fmt.Errorf("%s is %q; give a whole number above 0, which for a time is milliseconds", v.name, v.value)
	}
	return nil
}

// pairs checks a list of headers. Its error quotes no value, since headers hold credentials.
func (v variable) pairs() error {
	if v.value == "" {
		return nil
	}
	for i, pair := range strings.Split(v.value, ",") {
		key, value, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(value)
		isHeader := httpguts.ValidHeaderFieldName(strings.TrimSpace(key)) && httpguts.ValidHeaderFieldValue(value)
		if !found || err != nil || !isHeader {
			return fmt.Errorf("%s: entry %d is not KEY=VALUE; entries are parted by commas, "+
				"and a value writes , as %%2C and %% as %%25", v.name, i+1)
		}
	}
	return nil
}

// wantsExport reports whether the settings ask for spans to be exported, and if so checks them.
func wantsExport() (bool, error) {
	disabled := lookup("OTEL_SDK_DISABLED")
	exporter := lookup("OTEL_TRACES_EXPORTER")
	endpoint := exporterSetting("ENDPOINT")
	if disabled.is("true") || exporter.is("none") || (exporter.value == "" && endpoint.value == "") {
		return false, nil
	}
	protocol := exporterSetting("PROTOCOL")
	err := errors.Join(
		disabled.oneOf("true", "false"),
		exporter.oneOf("otlp", "none"),
		protocol.oneOf("http/protobuf", "http/json", protocolGRPC),
		checkEndpoint(endpoint, protocol.is(protocolGRPC)),
		checkSampler(),
		checkCertificates(),
		exporterSetting("HEADERS").pairs(),
		exporterSetting("TIMEOUT").positive(),
		exporterSetting("COMPRESSION").oneOf("gzip", "none"),
		exporterSetting("INSECURE").oneOf("true", "false"),
		lookup("OTEL_BSP_SCHEDULE_DELAY").positive(),
		lookup("OTEL_BSP_EXPORT_TIMEOUT").positive(),
		lookup("OTEL_BSP_MAX_QUEUE_SIZE").positive(),
		lookup("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").positive(),
	)
	return err == nil, err
}

// checkEndpoint does not quote the endpoint, since a URL can hold a password.
func checkEndpoint(endpoint variable, grpc bool) error {
	parsed, err := url.Parse(endpoint.value)
	isURL := err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
	if endpoint.value == "" || isURL {
		return nil
	}
	// For gRPC, the SDK also takes a name and a port.
	_, port, _ := net.SplitHostPort(endpoint.value)
	if grpc && err == nil && port != "" && parsed.Opaque == port {
		return nil
	}
	return fmt.Errorf("%s is not a URL that begins with http:// or https://, like http://127.0.0.1:4318", endpoint.name)
}

func checkSampler() error {
	sampler := lookup("OTEL_TRACES_SAMPLER")
	argument := lookup("OTEL_TRACES_SAMPLER_ARG")
	if strings.HasSuffix(strings.ToLower(sampler.value), "traceidratio") {
		ratio, err := strconv.ParseFloat(cmp.Or(argument.value, "1"), 64)
		if err != nil || !(ratio >= 0 && ratio <= 1) {
			return fmt.Errorf("%s is %q; give the share of traces to keep, from 0 to 1", argument.name, argument.value)
		}
	}
	return sampler.oneOf("always_on", "always_off", "traceidratio",
		"parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")
}

func checkCertificates() error {
	authority := exporterSetting("CERTIFICATE")
	if authority.value != "" {
		text, err := os.ReadFile(authority.value)
		if err != nil {
			return fmt.Errorf("%s: %w", authority.name, err)
		}
		if !x509.NewCertPool().AppendCertsFromPEM(text) {
			return fmt.Errorf("%s: %s has no certificate in PEM form", authority.name, authority.value)
		}
	}
	certificate := exporterSetting("CLIENT_CERTIFICATE")
	key := exporterSetting("CLIENT_KEY")
	if certificate.value != "" || key.value != "" {
		if _, err := tls.LoadX509KeyPair(certificate.value, key.value); err != nil {
			return fmt.Errorf("%s and %s: %w", certificate.name, key.name, err)
		}
	}
	return nil
}
