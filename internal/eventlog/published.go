package eventlog

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
)

// The publisher notes how far it has got in a message without facts, so no tail shows that.
const (
	publishedSubject = "berth.log.published"
	publishedHeader  = "Berth-Published"
)

// Published returns the sequence up to which subscribers are known to have been sent the facts.
func (l *Log) Published(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, streams.Timeout)
	defer cancel()
	mark, err := l.stream.GetLastMsgForSubject(ctx, publishedSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("read %s: %w", publishedSubject, err)
	}
	return strconv.ParseUint(mark.Header.Get(publishedHeader), 10, 64)
}

// MarkPublished sets what Published returns. It needs no fence, since a late mark only has some facts sent again.
func (l *Log) MarkPublished(ctx context.Context, sequence uint64) error {
	return markPublished(ctx, l.conn, sequence)
}

func markPublished(ctx context.Context, conn *nats.Conn, sequence uint64) error {
	mark := nats.NewMsg(publishedSubject)
	mark.Header.Set(publishedHeader, strconv.FormatUint(sequence, 10))
	_, err := streams.CommitBatch(ctx, conn, []*nats.Msg{mark})
	return err
}

// TakesRecords is false for a log of format level 1, whose server sends each message to subscribers as it is.
func (l *Log) TakesRecords() bool { return l.takesRecords.Load() }

func takesRecords(config jetstream.StreamConfig) bool {
	return config.RePublish != nil && config.RePublish.Destination == storedSubjects
}

// AllowRecords migrates such a log, once its level has been raised. From then on the publisher sends the facts.
func (l *Log) AllowRecords(ctx context.Context) error {
	if err := l.CatchUp(ctx); err != nil || l.TakesRecords() {
		return err
	}
	if err := l.MarkPublished(ctx, l.Sequence()); err != nil {
		return err
	}
	stream, err := l.js.Stream(ctx, streams.Log)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	config.RePublish = logConfig().RePublish
	if _, err := l.js.UpdateStream(ctx, config); err != nil {
		return fmt.Errorf("update the stream %s: %w", streams.Log, err)
	}
	return l.CatchUp(ctx)
}
