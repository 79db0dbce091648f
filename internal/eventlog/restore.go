package eventlog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// batchBytes bounds what a restore has in flight.
const batchBytes = 4 << 20

// CheckBackup reads a backup through, and returns the files of the home that it has.
func CheckBackup(r io.Reader) (Summary, map[string][]byte, error) {
	head, err := readBackup(r, func(backupLine) error { return nil })
	if err == nil {
		_, err = unpack(bytes.NewReader(head.Snapshot), state.Check)
	}
	return head.Summary, head.Files, err
}

// readBackup visits each line after the first, the last included.
func readBackup(r io.Reader, visit func(backupLine) error) (head backupHead, err error) {
	text, err := gzip.NewReader(r)
	if err != nil {
		return head, errors.New("it is no backup of berth's")
	}
	lines := json.NewDecoder(text)
	switch err := lines.Decode(&head); {
	case head.Version > backupVersion:
		return head, fmt.Errorf("it has version %d, and this berth reads version %d; upgrade berth", head.Version, backupVersion)
	case head.Format > state.Format:
		return head, state.TooNewError{What: "it", Level: head.Format}
	case err != nil || head.Version < 1:
		return head, errors.New("it is damaged, cut short, or no backup of berth's")
	}
	for first := true; ; first = false {
		var line backupLine
		err := lines.Decode(&line)
		if err == nil && line.End {
			_, err = io.Copy(io.Discard, text) // which checks the sum
		} else if err == nil && first && (line.Stream == nil || line.Stream.Name != LogStream) {
			err = errors.New("it does not begin with the log")
		}
		if err != nil {
			return head, fmt.Errorf("it is damaged or cut short: %w", err)
		}
		if err := visit(line); err != nil || line.End {
			return head, err
		}
	}
}

// Restore fills a server that has no log with a backup that has passed CheckBackup. Until it has
// finished, no service opens the log, and it can be run again. Amend is called with the backup's
// state once all is there, and returns the facts that are to follow it.
func Restore(ctx context.Context, conn *nats.Conn, backup io.Reader, amend func(*state.State, Summary) ([]events.Event, error)) error {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(time.Minute))
	if err != nil {
		return err
	}
	if err := clearUnfinished(ctx, js); err != nil {
		return err
	}
	r := &restorer{js: js}
	head, err := readBackup(backup, func(line backupLine) error { return r.take(ctx, line) })
	if err != nil {
		return err
	}
	log, err := js.Stream(ctx, LogStream)
	if err != nil {
		return err
	}
	info := log.CachedInfo()
	if info.State.LastSeq != head.Sequence {
		return fmt.Errorf("the restored log ends at fact %d, and the backup's at %d", info.State.LastSeq, head.Sequence)
	}
	kept, err := createSnapshots(ctx, js)
	if err == nil {
		err = kept.store(ctx, info.Config.Metadata[idKey], head.Sequence, head.Snapshot)
	}
	if err == nil {
		err = amendRestored(ctx, conn, head, amend)
	}
	if err != nil {
		return err
	}
	delete(info.Config.Metadata, restoringKey)
	info.Config.RePublish = logConfig().RePublish
	_, err = js.UpdateStream(ctx, info.Config)
	return err
}

func amendRestored(ctx context.Context, conn *nats.Conn, head backupHead, amend func(*state.State, Summary) ([]events.Event, error)) error {
	st, err := unpack(bytes.NewReader(head.Snapshot), state.Load)
	if err != nil {
		return err
	}
	facts, err := amend(st, head.Summary)
	for batch := range slices.Chunk(Unled(st, "restore", facts...), maxBatch) {
		if err == nil {
			err = AppendUnfenced(ctx, conn, batch)
		}
	}
	return err
}

// clearUnfinished removes nothing but what an interrupted restore has left.
func clearUnfinished(ctx context.Context, js jetstream.JetStream) error {
	names, err := streamNames(ctx, js)
	if err != nil || len(names) == 0 {
		return err
	}
	log, err := js.Stream(ctx, LogStream)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	} else if err != nil || log.CachedInfo().Config.Metadata[restoringKey] == "" {
		return fmt.Errorf("the server already has the stream %s, and a restore overwrites nothing; use a new BERTH_HOME or an empty server", names[0])
	}
	// The log goes last, since it has the mark.
	for _, name := range append(slices.DeleteFunc(names, func(name string) bool { return name == LogStream }), LogStream) {
		if err := js.DeleteStream(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

type restorer struct {
	js      jetstream.JetStream
	stream  string
	pending []*nats.Msg
	bytes   int
}

func (r *restorer) take(ctx context.Context, line backupLine) error {
	if line.Stream != nil || line.End || len(r.pending) == maxBatch || r.bytes > batchBytes {
		if err := r.flush(ctx); err != nil {
			return fmt.Errorf("restore %s: %w", r.stream, err)
		}
	}
	if line.Stream != nil {
		return r.create(ctx, *line.Stream)
	} else if !line.End {
		message := nats.NewMsg(line.Subject)
		maps.Copy(message.Header, line.Header)
		message.Data, r.pending, r.bytes = line.Data, append(r.pending, message), r.bytes+len(line.Data)
	}
	return nil
}

func (r *restorer) create(ctx context.Context, config jetstream.StreamConfig) error {
	r.stream, config.Replicas, config.Placement = config.Name, Replicas(r.js.Conn()), nil
	if config.Name == LogStream {
		era, _ := strconv.ParseInt(config.Metadata[eraKey], 10, 64) // 0 before the first restore
		metadata := map[string]string{}
		maps.Copy(metadata, config.Metadata)
		metadata[restoringKey], metadata[eraKey] = "true", strconv.FormatInt(max(era+1, time.Now().Unix()), 10)
		config.Metadata, config.RePublish = metadata, nil // old facts are no news to subscribers
	}
	if _, err := r.js.CreateStream(ctx, config); err != nil {
		return fmt.Errorf("create %s: %w", config.Name, err)
	}
	return nil
}

func (r *restorer) flush(ctx context.Context) (err error) {
	messages := r.pending
	r.pending, r.bytes = nil, 0
	if len(messages) > 0 && r.stream == LogStream {
		_, err = commit(ctx, r.js.Conn(), messages)
		return err
	}
	acks := make([]jetstream.PubAckFuture, len(messages))
	for i := 0; i < len(messages) && err == nil; i++ {
		acks[i], err = r.js.PublishMsgAsync(messages[i], jetstream.WithRetryAttempts(0))
	}
	for i := 0; i < len(acks) && err == nil; i++ {
		select {
		case <-acks[i].Ok():
		case err = <-acks[i].Err():
		case <-ctx.Done():
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}
