package backup

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/retry"
)

var errTrimmed = errors.New("the log was trimmed while it was copied")

// Request is a backup that is to be taken.
type Request struct {
	path       string
	files      map[string][]byte
	withOutput bool
}

// Prepare does what needs no server: it checks that the file is new, and reads the home's files.
func Prepare(home, path string, withOutput bool) (Request, error) {
	request := Request{path: path, files: map[string][]byte{}, withOutput: withOutput}
	if _, err := os.Lstat(path); err == nil {
		return request, fmt.Errorf("%s exists, and a backup overwrites nothing; give another name", path)
	}
	for _, name := range homeFiles {
		data, err := os.ReadFile(filepath.Join(home, name))
		if err == nil {
			request.files[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return request, err
		}
	}
	return request, nil
}

// ExpectLog refuses a server that has no log. Opening the log there would create one, which would then pass for a
// stack and block a restore.
func ExpectLog(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.Stream(ctx, streams.Log)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return errors.New("the server has no log, so there is nothing to back up")
	}
	return err
}

// Take writes the file. It starts again if the log is trimmed under it.
func (r Request) Take(ctx context.Context, conn *nats.Conn, log *eventlog.Log) (summary Summary, err error) {
	write := func(file io.Writer) (err error) {
		summary, err = Write(ctx, file, conn, log, r.files, r.withOutput)
		return err
	}
	try := func() error { return disk.WriteFrom(r.path, write) }
	err = retry.Do(ctx, retry.On(errTrimmed), 0, try, backoff.WithMaxTries(3))
	return summary, err
}

// Write writes the state as it is now, the facts that the log still has of those that led to it, and berth's other
// streams as they are a moment later. Services work on meanwhile.
func Write(
	ctx context.Context, w io.Writer, conn *nats.Conn, log *eventlog.Log, files map[string][]byte, withOutput bool,
) (Summary, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return Summary{}, err
	}
	export, err := log.Export(ctx)
	if err != nil {
		return Summary{}, err
	}
	summary := Summary{
		Version:  formatVersion,
		Format:   state.Format,
		Taken:    export.Taken,
		Sequence: export.Position,
		Jobs:     export.Jobs,
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	c := copier{js: js, lines: zip}
	if err := json.Write(c.lines, head{summary, files, export.Snapshot}); err != nil {
		return summary, err
	}
	if err := c.copyLog(ctx, export.First, export.Last); err != nil {
		return summary, err
	}
	names, err := streamNames(ctx, js)
	if err != nil {
		return summary, err
	}
	for _, name := range names {
		if name == streams.Log || name == streams.Snapshots || (name == streams.Output && !withOutput) {
			continue
		}
		if err := c.copyStream(ctx, name); err != nil {
			return summary, fmt.Errorf("copy %s: %w", name, err)
		}
	}
	return summary, errors.Join(json.Write(c.lines, line{End: true}), zip.Close())
}

// copier writes streams as lines.
type copier struct {
	js    jetstream.JetStream
	lines io.Writer
}

func (c copier) copyLog(ctx context.Context, first, last uint64) error {
	stream, err := c.beginStream(ctx, streams.Log, first)
	if err != nil {
		return err
	}
	next := first
	err = streams.Scan(ctx, stream, first-1, last, func(message *jetstream.RawStreamMsg) error {
		next++
		return c.writeMessage(message)
	})
	if err != nil {
		return fmt.Errorf("copy %s: %w", streams.Log, err)
	}
	if next != last+1 {
		return errTrimmed
	}
	return nil
}

func (c copier) copyStream(ctx context.Context, name string) error {
	stream, err := c.beginStream(ctx, name, 0)
	if err != nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	if err := streams.Scan(ctx, stream, 0, last, c.writeMessage); err != nil || !isBucket(name) {
		return err
	}
	// A value that was replaced before the scan reached it is now further on.
	return streams.ReadAll(ctx, stream, ">", last, streams.End, c.writeMessage)
}

// beginStream writes the settings with which a restore is to create the stream.
func (c copier) beginStream(ctx context.Context, name string, firstSequence uint64) (jetstream.Stream, error) {
	stream, err := streams.FromLeader(ctx, c.js, name)
	if err != nil {
		return nil, err
	}
	config := stream.CachedInfo().Config
	config.FirstSeq = firstSequence
	config.AllowDirect = isBucket(name) // FromLeader has cleared it
	return stream, json.Write(c.lines, line{Stream: &config})
}

// writeMessage leaves out the server's own headers, such as a fence, which would not hold in a restore.
func (c copier) writeMessage(message *jetstream.RawStreamMsg) error {
	maps.DeleteFunc(message.Header, func(key string, _ []string) bool { return strings.HasPrefix(key, "Nats-") })
	return json.Write(c.lines, line{Subject: message.Subject, Header: message.Header, Data: message.Data})
}

func isBucket(stream string) bool { return strings.HasPrefix(stream, streams.BucketPrefix) }
