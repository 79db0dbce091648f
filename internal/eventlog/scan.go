package eventlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// errStop ends a scan without an error.
var errStop = errors.New("stop")

// scan visits a stream's messages after one sequence and up to another.
func scan(ctx context.Context, stream jetstream.Stream, after, upTo uint64, visit func(*jetstream.RawStreamMsg) error) (err error) {
	if after+pageMessages < upTo {
		after, err = scanInBulk(ctx, stream, after, upTo, visit)
	}
	for more := true; more && err == nil; {
		after, more, err = ReadPage(ctx, stream, ">", after, upTo, visit)
	}
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

// scanInBulk is faster than readPage, but may read from a server that is behind, and so stop early.
func scanInBulk(ctx context.Context, stream jetstream.Stream, after, upTo uint64, visit func(*jetstream.RawStreamMsg) error) (last uint64, err error) {
	name := stream.CachedInfo().Config.Name
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1, InactiveThreshold: 10 * time.Second, MaxResetAttempts: 1,
	})
	if err != nil {
		return after, fmt.Errorf("read %s: %w", name, err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(2 * MaxPayload))
	if err != nil {
		return after, fmt.Errorf("read %s: %w", name, err)
	}
	defer messages.Stop()
	for pending := uint64(1); after < upTo && pending > 0 && ctx.Err() == nil; {
		message, err := messages.Next(jetstream.NextMaxWait(writeTimeout))
		var metadata *jetstream.MsgMetadata
		if err == nil {
			metadata, err = message.Metadata()
		}
		if err != nil {
			return after, fmt.Errorf("read %s: %w", name, err)
		} else if metadata.Sequence.Stream > upTo {
			break
		}
		after, pending = metadata.Sequence.Stream, metadata.NumPending
		if err := visit(&jetstream.RawStreamMsg{Subject: message.Subject(), Sequence: after, Header: message.Headers(), Data: message.Data()}); err != nil {
			return after, err
		}
	}
	return after, ctx.Err()
}
