package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// batchBytes bounds what a restore has in flight.
const batchBytes = 4 << 20

// Load fills a server that has no log with a backup that has passed Check. Until it has finished, no service opens
// the log, and it can be run again. Amend is called with the backup's state once all is there, and returns the
// facts that are to follow it.
func Load(
	ctx context.Context,
	conn *nats.Conn,
	backup io.Reader,
	amend func(*state.State, Summary) ([]events.Event, error),
) error {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(time.Minute))
	if err != nil {
		return err
	}
	if err := clearUnfinished(ctx, js); err != nil {
		return err
	}
	l := &loader{js: js}
	h, err := read(backup, func(next line) error { return l.take(ctx, next) })
	if err != nil {
		return err
	}
	return eventlog.FinishRestore(ctx, js, h.Snapshot, func(st *state.State) ([]events.Event, error) {
		return amend(st, h.Summary)
	})
}

// clearUnfinished removes what an interrupted restore has left, and refuses a server that has anything else.
func clearUnfinished(ctx context.Context, js jetstream.JetStream) error {
	names, err := streamNames(ctx, js)
	if err != nil || len(names) == 0 {
		return err
	}
	log, err := js.Stream(ctx, streams.Log)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if err != nil || !eventlog.IsRestoring(log.CachedInfo().Config) {
		return fmt.Errorf("the server already has the stream %s, and a restore overwrites nothing; "+
			"move nats/ out of BERTH_HOME, or use a new home or an empty server", names[0])
	}
	for _, name := range names {
		if name == streams.Log {
			continue
		}
		if err := js.DeleteStream(ctx, name); err != nil {
			return err
		}
	}
	// The log goes last, since it alone shows that the restore is unfinished.
	return js.DeleteStream(ctx, streams.Log)
}

// loader creates streams and sends their messages in batches.
type loader struct {
	js      jetstream.JetStream
	stream  string
	pending []*nats.Msg
	bytes   int
}

func (l *loader) take(ctx context.Context, next line) error {
	if next.Stream != nil || next.End || len(l.pending) == streams.MaxBatch || l.bytes > batchBytes {
		if err := l.flush(ctx); err != nil {
			return fmt.Errorf("restore %s: %w", l.stream, err)
		}
	}
	switch {
	case next.Stream != nil:
		return l.create(ctx, *next.Stream)
	case next.End:
		return nil
	}
	message := nats.NewMsg(next.Subject)
	maps.Copy(message.Header, next.Header)
	message.Data = next.Data
	l.pending = append(l.pending, message)
	l.bytes += len(next.Data)
	return nil
}

func (l *loader) create(ctx context.Context, config jetstream.StreamConfig) error {
	l.stream = config.Name
	config.Placement = nil
	if config.Name == streams.Log {
		config = eventlog.MarkRestoring(config)
	}
	if _, err := streams.Create(ctx, l.js, config); err != nil {
		return fmt.Errorf("create %s: %w", config.Name, err)
	}
	return nil
}

func (l *loader) flush(ctx context.Context) error {
	messages := l.pending
	l.pending = nil
	l.bytes = 0
	if len(messages) > 0 && l.stream == streams.Log {
		_, err := streams.CommitBatch(ctx, l.js.Conn(), messages)
		return err
	}
	var acks []jetstream.PubAckFuture
	for _, message := range messages {
		ack, err := l.js.PublishMsgAsync(message, jetstream.WithRetryAttempts(0))
		if err != nil {
			return err
		}
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
