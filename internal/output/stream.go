package output

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

// DefaultBytes is the room for all tasks' output unless the settings give another.
const DefaultBytes = 4 * events.GB

const description = "What tasks print"

// A message of the output stream is messageVersion, the cursor after it as two big-endian
// 64-bit numbers (file, bytes), and then frames.
const (
	messageVersion = 1
	headerBytes    = 17
)

// TaskID names one task of one attempt.
type TaskID struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	Task    int    `json:"task"`
}

// String gives the ID as three tokens of a subject, which also makes a file's name.
func (id TaskID) String() string {
	return fmt.Sprintf("%s.%d.%d", events.SubjectToken(id.Job), id.Attempt, id.Task)
}

func (id TaskID) subject() string { return "berth.output." + id.String() }

// taskOfSubject undoes subject.
func taskOfSubject(subject string) (id TaskID, ok bool) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 5 {
		return id, false
	}
	var errs [3]error
	id.Job, errs[0] = url.PathUnescape(tokens[2])
	id.Attempt, errs[1] = strconv.Atoi(tokens[3])
	id.Task, errs[2] = strconv.Atoi(tokens[4])
	return id, errors.Join(errs[:]...) == nil
}

// Cursor is how much of a task's output the stream has.
type Cursor struct {
	File     int64  `json:"file"`     // an offset in the file on the task's host
	Bytes    int64  `json:"bytes"`    // how many bytes the task had written by then
	Sequence uint64 `json:"sequence"` // of the task's newest message
}

// Stream is the stream of what tasks print. When it is full it refuses more, and Trim makes room.
type Stream struct {
	// Disk is the server's, if this process can see it.
	Disk func() (Disk, bool)

	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	size   int64 // as in the settings, or 0 to leave the stream's own
	// appended wakes Trim.
	appended chan struct{}
	// heldBack, if Trim has set it, says whose output must wait until the server has freed the disk.
	heldBack atomic.Pointer[func(TaskID) bool]
}

// Open creates the stream if there is none. A maxBytes above 0 becomes its size:
// at once if that is larger, and otherwise once Trim has made the output fit.
func Open(ctx context.Context, conn *nats.Conn, maxBytes events.Size) (*Stream, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	config := jetstream.StreamConfig{
		Name:        streams.Output,
		Description: description,
		Subjects:    []string{"berth.output.>"},
		Storage:     jetstream.FileStorage,
		MaxBytes:    int64(cmp.Or(maxBytes, DefaultBytes)),
		// The server would drop the oldest, whoever has filled the stream.
		Discard: jetstream.DiscardNew,
		// This wakes followers once the output is stored, and not before.
		RePublish: &jetstream.RePublish{Source: "berth.output.>", Destination: "berth.printed.>", HeadersOnly: true},
	}
	stream, err := streams.Ensure(ctx, js, config)
	if err == nil && stream.CachedInfo().Config.MaxBytes < int64(maxBytes) {
		resized := stream.CachedInfo().Config
		resized.MaxBytes = int64(maxBytes)
		if stream.CachedInfo().State.Bytes <= uint64(maxBytes) { // a stream without a size may hold more
			stream, err = js.UpdateStream(ctx, resized)
		}
	}
	if streams.IsTooLarge(err) {
		err = fmt.Errorf("%w; lower storage.output in the settings from %s", err, events.Size(config.MaxBytes))
	}
	return &Stream{conn: conn, js: js, stream: stream, size: int64(maxBytes), appended: make(chan struct{}, 1)}, err
}

// Append stores, exactly once, the output that follows a cursor and ends at an offset in the task's file. It returns
// where the sender should go on, which after a restart or a lost reply may be further than it thought.
// A sender that has lost some output adds its size to from.Bytes.
func (s *Stream) Append(
	ctx context.Context,
	task TaskID,
	from Cursor,
	fileEnd int64,
	output []events.Output,
) (Cursor, error) {
	defer func() {
		select {
		case s.appended <- struct{}{}:
		default:
		}
	}()
	if err := s.admit(task); err != nil {
		return from, err
	}
	to := Cursor{File: fileEnd, Bytes: from.Bytes + bytesIn(output)}
	subject := task.subject()
	data := encodeMessage(to, output)

	ack, err := s.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(from.Sequence))
	if streams.IsConflict(err) {
		var stored Cursor
		stored, err = s.Stored(ctx, task)
		if err == nil && stored.Sequence > 0 {
			return stored, nil
		}
		if err == nil { // all that came before has been dropped
			ack, err = s.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(0))
		}
	}
	if err != nil {
		return from, fmt.Errorf("store output: %w", err)
	}
	to.Sequence = ack.Sequence
	return to, nil
}

// Stored returns how much of a task's output the stream has. It is zero if none.
func (s *Stream) Stored(ctx context.Context, task TaskID) (Cursor, error) {
	stored, _, err := s.Newest(ctx, task)
	return stored, err
}

// Newest is Stored with the time at which the last of it came.
func (s *Stream) Newest(ctx context.Context, task TaskID) (Cursor, time.Time, error) {
	newest, err := s.stream.GetLastMsgForSubject(ctx, task.subject())
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Cursor{}, time.Time{}, nil
	}
	if err != nil {
		return Cursor{}, time.Time{}, err
	}
	stored, _, err := decodeMessage(newest)
	return stored, newest.Time, err
}

// Read returns a page of an attempt's output after a sequence: of one task, or with a
// negative Task of all.
func (s *Stream) Read(ctx context.Context, of TaskID, after uint64) (events.OutputPage, error) {
	return s.readBetween(ctx, of, after, streams.End)
}

func (s *Stream) readBetween(ctx context.Context, of TaskID, after, upTo uint64) (page events.OutputPage, err error) {
	page.Output = []events.Output{}
	collect := func(message *jetstream.RawStreamMsg) error {
		_, output, err := decodeMessage(message)
		page.Output = append(page.Output, output...)
		return err
	}
	filter := "berth.output." + filterOf(of)
	page.Next, page.More, err = streams.ReadPage(ctx, s.stream, filter, after, upTo, collect)
	return page, err
}

// Notify calls stored each time that more of this output can be read, until stop is called.
func (s *Stream) Notify(of TaskID, stored func()) (stop func(), err error) {
	subscription, err := s.conn.Subscribe("berth.printed."+filterOf(of), func(*nats.Msg) { stored() })
	if err != nil {
		return nil, err
	}
	return func() { _ = subscription.Unsubscribe() }, nil
}

func filterOf(id TaskID) string {
	if id.Task < 0 {
		return fmt.Sprintf("%s.%d.*", events.SubjectToken(id.Job), id.Attempt)
	}
	return id.String()
}

// encodeMessage gives a message without output one empty frame, whose offset shows a reader the gap before it.
func encodeMessage(end Cursor, output []events.Output) []byte {
	if len(output) == 0 {
		output = []events.Output{{}}
	}
	header := binary.BigEndian.AppendUint64([]byte{messageVersion}, uint64(end.File))
	return AppendFrames(binary.BigEndian.AppendUint64(header, uint64(end.Bytes)), output)
}

func decodeMessage(message *jetstream.RawStreamMsg) (Cursor, []events.Output, error) {
	damaged := fmt.Errorf("message %d of the output stream is damaged, or a newer berth wrote it", message.Sequence)
	data := message.Data
	id, named := taskOfSubject(message.Subject)
	if !named || len(data) < headerBytes || data[0] != messageVersion {
		return Cursor{}, nil, damaged
	}
	end := Cursor{
		File:     int64(binary.BigEndian.Uint64(data[1:])),
		Bytes:    int64(binary.BigEndian.Uint64(data[9:])),
		Sequence: message.Sequence,
	}
	output, whole := SplitFrames(data[headerBytes:])
	if !whole {
		return Cursor{}, nil, damaged
	}
	offset := end.Bytes - bytesIn(output)
	for i := range output {
		output[i].Task = id.Task
		output[i].Offset = offset
		offset += int64(len(output[i].Data))
	}
	return end, output, nil
}
