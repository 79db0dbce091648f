package stack

import (
	"context"

	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/telemetry"
)

var (
	sequenceGauge = &telemetry.Gauge{
		Name: "berth_log_sequence",
		Help: "The newest fact that this process has folded.",
	}
	lagGauge = &telemetry.Gauge{
		Name: "berth_log_lag_facts",
		Help: "Stored facts that this process has yet to fold.",
	}
	streamGauge = &telemetry.Gauge{
		Name:   "berth_stream_bytes",
		Help:   "What a stream takes on each NATS server.",
		Labels: []string{"stream"},
	}
	freeGauge = &telemetry.Gauge{
		Name: "berth_storage_free_bytes",
		Help: "Free space on the embedded server's disk.",
	}
	sizeGauge = &telemetry.Gauge{
		Name: "berth_storage_size_bytes",
		Help: "The size of the embedded server's disk.",
	}
	fullGauge = &telemetry.Gauge{
		Name: "berth_storage_full",
		Help: "1 while the embedded server's disk has too little room for new work.",
	}
)

func (w wiring) measureLog(scrape telemetry.Scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), telemetry.CheckTimeout)
	defer cancel()
	lag, err := w.log.Lag(ctx)
	if err == nil { // otherwise berth_ready tells
		scrape.Add(lagGauge, float64(lag))
	}
	scrape.Add(sequenceGauge, float64(w.log.Sequence()))
}

func (w wiring) measureStorage(scrape telemetry.Scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), telemetry.CheckTimeout)
	defer cancel()
	for stream, bytes := range w.log.StreamBytes(ctx) {
		scrape.Add(streamGauge, float64(bytes), stream)
	}
	free, size := natsserver.FolderOf(w.Home).Space()
	if size > 0 {
		scrape.Add(freeGauge, float64(free))
		scrape.Add(sizeGauge, float64(size))
		scrape.Add(fullGauge, telemetry.Flag(w.room() != nil))
	}
}
