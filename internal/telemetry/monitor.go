package telemetry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/internal/support/version"
)

// The paths that a Monitor serves.
const (
	AlivePath   = "/healthz"
	ReadyPath   = "/readyz"
	MetricsPath = "/metrics"
)

// CheckTimeout bounds the check of readiness, and whatever else a scrape asks of NATS.
const CheckTimeout = 3 * time.Second

// Monitor has the metrics and the readiness of one process.
type Monitor struct {
	registry *prometheus.Registry
	check    atomic.Pointer[func(context.Context) error]
	checking singleflight.Group

	active                          *prometheus.GaugeVec
	takeovers, failedCommits, facts *prometheus.CounterVec
	jobsFinished, attemptsEnded     *prometheus.CounterVec
	requests                        *prometheus.CounterVec
	commitTime, requestTime         *prometheus.HistogramVec
	queueWait                       prometheus.Histogram
}

// NewMonitor returns the monitor of a process which is still starting.
func NewMonitor(tracing *Tracing) *Monitor {
	m := &Monitor{registry: prometheus.NewRegistry()}
	made := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return made.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	latency := func(name, help, label string) *prometheus.HistogramVec {
		buckets := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}
		return made.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{label})
	}
	m.active = made.NewGaugeVec(prometheus.GaugeOpts{
		Name: "berth_service_active",
		Help: "1 if this process writes for the component, 0 if it stands by.",
	}, []string{"component"})
	m.takeovers = counter("berth_service_takeovers_total",
		"Times that this process has taken over.", "component")
	m.failedCommits = counter("berth_commit_failures_total",
		"Writes to the log that failed.", "component")
	m.commitTime = latency("berth_commit_duration_seconds",
		"Time for a group of facts to be on disk and in the state.", "component")
	m.facts = counter("berth_facts_total",
		"Facts that this process has written.", "type")
	m.jobsFinished = counter("berth_jobs_finished_total",
		"Jobs whose end this process has written.", "team", "state")
	m.attemptsEnded = counter("berth_attempts_ended_total",
		"Attempts whose end this process has written.", "state", "reason")
	m.requests = counter("berth_http_requests_total",
		"HTTP requests that the gateway has answered.", "route", "code")
	m.requestTime = latency("berth_http_request_duration_seconds",
		"Time to the first byte of the gateway's answer.", "route")
	m.queueWait = made.NewHistogram(prometheus.HistogramOpts{
		Name:    "berth_queue_wait_seconds",
		Help:    "Time from joining the queue to a placement by this process.",
		Buckets: []float64{.01, .1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600},
	})

	build := version.Current()
	made.NewGauge(prometheus.GaugeOpts{
		Name:        "berth_build_info",
		Help:        "Always 1.",
		ConstLabels: prometheus.Labels{"version": build.Version, "commit": build.Commit, "go_version": build.Go},
	}).Set(1)
	ready := prometheus.GaugeOpts{Name: "berth_ready", Help: "1 if the process can work, as " + ReadyPath + " says."}
	made.NewGaugeFunc(ready, func() float64 { return Flag(m.readiness() == nil) })
	m.registry.MustRegister(collectors.NewGoCollector())
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if tracing != nil {
		m.registry.MustRegister(tracing.spans)
	}
	return m
}

// Flag is a gauge's value for yes or no.
func Flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// Ready ends the start. From then on, check tells whether the process can work.
func (m *Monitor) Ready(check func(context.Context) error) { m.check.Store(&check) }

// readiness makes one check for all who ask at once, since anyone may ask.
func (m *Monitor) readiness() error {
	check := m.check.Load()
	if check == nil {
		return errors.New("it is still starting")
	}
	_, err, _ := m.checking.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), CheckTimeout)
		defer cancel()
		return nil, (*check)(ctx)
	})
	if err != nil {
		return fmt.Errorf("it cannot work through NATS: %w", err)
	}
	return nil
}

// Routes adds the three paths. Guard wraps the handler of the metrics, which name teams.
func (m *Monitor) Routes(mux *http.ServeMux, guard func(http.Handler) http.Handler) {
	mux.HandleFunc("GET "+AlivePath, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET "+ReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		if err := m.readiness(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // it fails only if the caller has gone
	})
	options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8}
	mux.Handle("GET "+MetricsPath, guard(promhttp.HandlerFor(m.registry, options)))
}
