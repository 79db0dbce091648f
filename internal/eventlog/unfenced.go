//go:build unfenced

package eventlog

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

// AppendUnfenced stores facts as one batch, whoever else writes. Only the benchmark that fills a log with copies
// of facts needs it, so a release does not have it.
func AppendUnfenced(ctx context.Context, conn *nats.Conn, facts []events.Event) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, streams.Log)
	if err != nil {
		return err
	}
	messages, err := messagesOf(facts, takesRecords(stream.CachedInfo().Config))
	if err == nil {
		_, err = streams.CommitBatch(ctx, conn, messages)
	}
	return err
}
