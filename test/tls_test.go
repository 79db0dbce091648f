package test

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
)

func TestListeningBeyondLoopbackNeedsTLSOrAnOptOut(t *testing.T) {
	home := newHome(t, 1)
	for _, command := range []string{
		"up --listen 0.0.0.0:0 --http 0", "up --listen 0 --http :0", "serve gateway --nats nats://127.0.0.1:1 --http [::]:0",
		"init --nats nats://127.0.0.1:1 --listen 0.0.0.0:1 --server-config nats.conf",
		"init --server-config nats --server a=192.0.2.1:1:2 --server b=192.0.2.2:1:2 --server c=192.0.2.3:1:2",
	} {
		contains(t, command, home.Exits(2, strings.Fields(command)...).Stderr, "beyond loopback", "--tls", "--no-tls")
	}
	equal(t, "a home after the refusals", home.Exists(home.Path), false)
	home.OK("init", "--nats", "nats://127.0.0.1:1", "--listen", "0.0.0.0:1", "--server-config", "nats.conf", "--no-tls")
}

// operatorsCertificate writes a certificate for 127.0.0.1 that berth did not make, and that is its own authority.
func operatorsCertificate(t *testing.T, home *berthtest.Home) (flags []string) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	natstest.Must(t, err)
	certificate := home.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return []string{"--tls-cert", certificate, "--tls-ca", certificate, "--tls-key", home.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))}
}

func TestWithTLSNothingIsTakenInTheClear(t *testing.T) {
	for name, flags := range map[string]func(*testing.T, *berthtest.Home) []string{
		"generated": func(*testing.T, *berthtest.Home) []string { return []string{"--tls"} }, "the operator's": operatorsCertificate,
	} {
		t.Run(name, func(t *testing.T) {
			admin := newHome(t, 1)
			admin.Settings(berthtest.SharedAccount)
			up := admin.Up(append(flags(t, admin), "--fleet", "fleet.yaml")...)
			contains(t, "berth env", admin.OK("env"), "NATS_URL=tls://", "NATS_CA=", "BERTH_HTTP_URL=https://")
			member := logIn(t, changeUser(t, admin, "add", "user-b"))
			member.OK("run", "--", "true")
			equal(t, "HTTPS", get(t, member, "/v1/jobs").status, http.StatusOK)

			config := member.Config()
			equal(t, "HTTP", get(t, member.With("BERTH_HTTP_URL="+strings.Replace(config.HTTPURL, "https", "http", 1)), "/v1/jobs").status, http.StatusBadRequest)
			contains(t, "without the authority", berthtest.New(t).With(member.Credentials()...).With("NATS_CA=").Exits(1, "jobs").Stderr, "not trusted", "NATS_CA")
			conn, err := net.Dial("tcp", strings.TrimPrefix(config.NATSURL, "tls://"))
			natstest.Must(t, err)
			defer func() { _ = conn.Close() }()
			_, err = fmt.Fprintf(conn, "CONNECT {\"user\":%q,\"pass\":%q}\r\nPING\r\n", config.NATSUser, config.NATSPassword)
			natstest.Must(t, err)
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				if lines.Text() == "PONG" {
					t.Fatal("NATS has taken a login in the clear")
				}
			}
			up.Kill(syscall.SIGTERM)
			contains(t, "a start without TLS", admin.Up("--fleet", "fleet.yaml").Kill(syscall.SIGTERM).Stderr, "the last start had TLS")
		})
	}
}
