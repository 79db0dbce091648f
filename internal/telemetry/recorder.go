package telemetry

import (
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/pkg/events"
)

// Recorder turns what one instance of a service writes into metrics, spans and log lines.
// It is for one goroutine at a time.
type Recorder struct {
	monitor    *Monitor
	component  string
	tracer     trace.Tracer
	factLogger *factLogger
}

// Recorder opens a recorder for an instance that stands by. The caller closes it.
func (m *Monitor) Recorder(component string, tracer trace.Tracer, logger *slog.Logger) *Recorder {
	r := &Recorder{monitor: m, component: component, tracer: tracer, factLogger: openFactLogger(logger)}
	// An increase can be seen only in a series that was there before.
	m.takeovers.WithLabelValues(component)
	m.failedCommits.WithLabelValues(component)
	r.StoodDown()
	return r
}

// Close writes the last lines.
func (r *Recorder) Close() { r.factLogger.close() }

// TookOver notes that the instance is the active one.
func (r *Recorder) TookOver() {
	r.monitor.active.WithLabelValues(r.component).Set(1)
	r.monitor.takeovers.WithLabelValues(r.component).Inc()
}

// StoodDown notes that the instance is not the active one.
func (r *Recorder) StoodDown() { r.monitor.active.WithLabelValues(r.component).Set(0) }

// CommitFailed notes a write whose outcome is unknown.
func (r *Recorder) CommitFailed() { r.monitor.failedCommits.WithLabelValues(r.component).Inc() }

// Committed notes a group of facts that are on disk, and the phases that they have ended.
func (r *Recorder) Committed(facts []events.Event, phases []Phase, took time.Duration) {
	r.monitor.commitTime.WithLabelValues(r.component).Observe(took.Seconds())
	for i := range facts {
		r.monitor.facts.WithLabelValues(facts[i].Type()).Inc()
		r.factLogger.add(&facts[i])
		r.countMembers(&facts[i])
	}
	for _, phase := range phases {
		switch data := phase.fact.Data.(type) {
		case *events.JobPlaced:
			r.monitor.queueWait.Observe(phase.to.Sub(phase.from).Seconds())
		case *events.AttemptEnded:
			r.monitor.attemptsEnded.WithLabelValues(string(data.State), string(data.Reason.Code)).Inc()
		case *events.JobFinished:
			if phase.name == phaseWhole {
				r.monitor.jobsFinished.WithLabelValues(phase.team, string(data.State)).Inc()
			}
		}
		if exports(r.tracer) {
			phase.record(r.tracer)
		}
	}
}

// countMembers counts the facts that one about an array stands for.
func (r *Recorder) countMembers(fact *events.Event) {
	members := fact.Members()
	if members == nil {
		return
	}
	each := fact.ForMember(members.First())
	r.monitor.facts.WithLabelValues(each.Type()).Add(float64(members.Len()))
	if finished, ok := each.Data.(*events.JobFinished); ok {
		r.monitor.jobsFinished.WithLabelValues(fact.Team, string(finished.State)).Add(float64(members.Len()))
	}
}
