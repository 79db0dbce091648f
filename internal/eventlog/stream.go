package eventlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
)

const (
	// eraKey is the key of the stream's metadata that holds the Unix time of the last restore.
	eraKey = "berth.era"
	// restoringKey marks the stream until its restore is complete.
	restoringKey = "berth.restoring"
)

const restoreAdvice = "the state cannot be rebuilt, so restore a backup with berth restore"

// storedSubjects is where the server sends each message once it is on disk.
const storedSubjects = "berth.stored.>"

func logConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        streams.Log,
		Description: "Every fact, in order",
		Subjects:    []string{"berth.log.>"},
		Storage:     jetstream.FileStorage,
		// A full log must refuse new facts rather than forget old ones.
		Discard:            jetstream.DiscardNew,
		DenyDelete:         true,
		AllowAtomicPublish: true,
		RePublish:          &jetstream.RePublish{Source: "berth.log.>", Destination: storedSubjects},
	}
}

// openStream creates the log's stream if there is none, unless other streams show that one has been lost.
func openStream(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
	for _, later := range []string{streams.Output, streams.Snapshots} {
		if _, err := js.Stream(ctx, later); err != nil {
			continue
		}
		if _, err := js.Stream(ctx, streams.Log); errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, fmt.Errorf("the stream %s is gone, although %s is there; %s", streams.Log, later, restoreAdvice)
		}
	}
	stream, err := streams.Ensure(ctx, js, logConfig())
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	if IsRestoring(info.Config) {
		return nil, errors.New("a restore has not finished; run berth restore again")
	}
	if info.State.NumDeleted > 0 {
		return nil, fmt.Errorf("%d messages are missing from the log; %s", info.State.NumDeleted, restoreAdvice)
	}
	return stream, checkConfig(info.Config)
}

// checkConfig refuses a stream on which facts would be lost or not be seen.
func checkConfig(config jetstream.StreamConfig) error {
	dropsOldest := config.Discard == jetstream.DiscardOld && (config.MaxBytes > 0 || config.MaxMsgs > 0)
	expires := config.Retention != jetstream.LimitsPolicy || config.MaxAge > 0 || config.MaxMsgsPerSubject > 0
	var fault string
	switch {
	case !config.AllowAtomicPublish:
		fault = "does not allow atomic batches, which need nats-server 2.12 or newer"
	case config.RePublish == nil:
		fault = "does not republish to " + storedSubjects
	case config.Storage != jetstream.FileStorage, expires, dropsOldest:
		fault = "is set to forget messages; give it file storage, no age limit and the discard policy new"
	default:
		return nil
	}
	return fmt.Errorf("the stream %s %s", streams.Log, fault)
}

// LargestGang is how many tasks fit in one placement, which is one message.
func LargestGang(conn *nats.Conn) int {
	const taskBytes = 2048 // with 16 GPUs, each by its UUID
	return max(1, int(conn.MaxPayload()/taskBytes))
}
