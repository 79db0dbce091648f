package streams

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/berth/berth/internal/support/json"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// MaxBatch is the server's default limit on the messages of an atomic batch.
const MaxBatch = 1000

// CommitBatch stores messages in the log as one atomic batch, which takes one sync of the disk.
// It returns the sequence of the last.
func CommitBatch(ctx context.Context, conn *nats.Conn, messages []*nats.Msg) (uint64, error) {
	last := messages[len(messages)-1]
	if len(messages) > 1 {
		batchID := rand.Text()
		for i, message := range messages {
			message.Header.Set("Nats-Batch-Id", batchID)
			message.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
		last.Header.Set("Nats-Batch-Commit", "1")
	}
	for _, message := range messages[:len(messages)-1] {
		if err := conn.PublishMsg(message); err != nil {
			return 0, fmt.Errorf("write to the log: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	reply, err := conn.RequestMsgWithContext(ctx, last)
	if err != nil {
		return 0, fmt.Errorf("write to the log: %w", err)
	}
	return readAck(reply.Data)
}

func readAck(data []byte) (sequence uint64, err error) {
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	err = json.Unmarshal(data, &ack)
	switch {
	case ack.Error != nil && hasCode(ack.Error, codeAccountLimit, codeServerLimit, codeStoreFailed):
		return 0, fmt.Errorf("%w: %w", ErrFull, ack.Error)
	case ack.Error != nil:
		return 0, fmt.Errorf("the log refused a write: %w", ack.Error)
	case err != nil || ack.Sequence == 0:
		return 0, fmt.Errorf("the log's answer cannot be read: %w", cmp.Or(err, errors.New("it has no sequence")))
	}
	return ack.Sequence, nil
}
