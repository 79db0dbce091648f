// Package deliverytest runs real receivers of notices on loopback: an HTTP server and an SMTP server.
// Read deliverytest.go first.
package deliverytest

import (
	"bytes"
	"crypto/tls"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// Inbox is what a receiver has taken.
type Inbox[T any] struct {
	mu    sync.Mutex
	taken []T
}

func (in *Inbox[T]) add(item T) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.taken = append(in.taken, item)
}

// Taken returns all so far.
func (in *Inbox[T]) Taken() []T {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.taken)
}

// Post is a request that a Webhook has taken.
type Post struct {
	Header http.Header
	Body   []byte
}

// SecretPath is in every Webhook's URL, and must be nowhere else.
const SecretPath = "T000-secret-path"

// Hang is the status with which a Webhook never answers.
const Hang = -1

// Webhook is an HTTP server.
type Webhook struct {
	Inbox[Post]
	URL string
	// Status, unless it is 0, is the answer to every request, none of which is then taken.
	Status atomic.Int32
	// Asked counts all requests.
	Asked atomic.Int32
}

// NewWebhook starts one for the rest of the test.
func NewWebhook(t testing.TB) *Webhook { return NewWebhookOn(t, "127.0.0.1") }

// NewWebhookOn is for a test with a network of its own.
func NewWebhookOn(t testing.TB, host string) *Webhook {
	hook := &Webhook{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		status := int(hook.Status.Load())
		hook.Asked.Add(1)
		switch {
		case err != nil:
		case status == 0:
			hook.add(Post{r.Header, body})
		case status == Hang:
			<-r.Context().Done()
		default:
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Retry-After", "1")
			http.Error(w, "cannot POST "+r.URL.Path, status)
		}
	})
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	hook.URL = server.URL + "/" + SecretPath
	return hook
}

// Mail is a message that a MailServer has taken, decoded.
type Mail struct {
	To            []string
	Header        mail.Header
	Subject, Body string
	Encrypted     bool
	User          string
}

// Password is the only one that a MailServer accepts.
const Password = "secret-password"

// MailServer is an SMTP server. It refuses mail to unknown@ for good, to full@ for now, and to relay@ by policy.
type MailServer struct {
	Inbox[Mail]
	Address string
}

// NewMailServer starts one for the rest of the test. With a config it offers STARTTLS, or speaks only TLS.
func NewMailServer(t testing.TB, config *tls.Config, implicit bool) *MailServer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	m := &MailServer{Address: listener.Addr().String()}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		_, encrypted := conn.TLSConnectionState()
		return &session{server: m, mail: Mail{Encrypted: encrypted}}, nil
	}))
	server.TLSConfig, server.AllowInsecureAuth = config, true
	if implicit {
		listener = tls.NewListener(listener, config)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close() })
	return m
}

type session struct {
	server *MailServer
	mail   Mail
}

func (s *session) AuthMechanisms() []string             { return []string{sasl.Plain} }
func (s *session) Reset()                               { s.mail.To = nil }
func (s *session) Logout() error                        { return nil }
func (s *session) Mail(string, *smtp.MailOptions) error { return nil }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if password != Password {
			return &smtp.SMTPError{Code: 535, Message: password + " is wrong"}
		}
		s.mail.User = user
		return nil
	}), nil
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	switch mailbox, _, _ := strings.Cut(to, "@"); mailbox {
	case "unknown":
		return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: "no such mailbox"}
	case "full":
		return &smtp.SMTPError{Code: 452, EnhancedCode: smtp.EnhancedCode{4, 2, 2}, Message: "the mailbox is full"}
	case "relay":
		return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 7, 1}, Message: "no relaying"}
	}
	s.mail.To = append(s.mail.To, to)
	return nil
}

func (s *session) Data(data io.Reader) error {
	message, err := mail.ReadMessage(data)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	if err != nil {
		return err
	}
	s.mail.Header, s.mail.Body = message.Header, string(bytes.ReplaceAll(body, []byte("\r\n"), []byte("\n")))
	s.mail.Subject, err = new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	s.server.add(s.mail)
	return err
}
