// Package eventlog is berth's use of NATS: the log with its fenced writers, and the stream of
// task output.
package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// The names of the streams.
const (
	LogStream      = "BERTH_LOG"
	OutputStream   = "BERTH_OUTPUT"
	SnapshotStream = "BERTH_SNAPSHOTS"
)

// MaxPayload is the size of message that the server should allow. The placement of a gang
// of 1,500 nodes passes the usual 1 MiB.
const MaxPayload = 8 << 20

const (
	formatKey = "berth.format"
	idKey     = "berth.id"
	// eraKey is the Unix time of the last restore.
	eraKey = "berth.era"
	// restoringKey marks a log until its restore is complete.
	restoringKey = "berth.restoring"
)

// logSubject is berth.log.WRITER.TEAM.NOUN.ID.
func logSubject(writer, team, noun, id string) string {
	return "berth.log." + writer + "." + team + "." + noun + "." + events.SubjectToken(id)
}

func logConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        LogStream,
		Description: "Every fact, in order",
		Subjects:    []string{"berth.log.>"},
		Storage:     jetstream.FileStorage,
		// A full log must refuse new facts rather than forget old ones.
		Discard:            jetstream.DiscardNew,
		DenyDelete:         true,
		AllowAtomicPublish: true,
		RePublish:          &jetstream.RePublish{Source: "berth.log.*.>", Destination: "berth.event.>"},
	}
}

// openLogStream refuses to begin a new log where one has been lost.
func openLogStream(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
	for _, later := range []string{OutputStream, SnapshotStream} {
		if _, err := js.Stream(ctx, later); err != nil {
			continue
		}
		if _, err := js.Stream(ctx, LogStream); errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, fmt.Errorf("the stream %s is gone, although %s is there; %s", LogStream, later, restoreAdvice)
		}
	}
	stream, err := EnsureStream(ctx, js, logConfig())
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	if info.Config.Metadata[restoringKey] != "" {
		return nil, errors.New("a restore has not finished; run berth restore again")
	} else if info.State.NumDeleted > 0 {
		return nil, fmt.Errorf("%d facts are missing from the log; %s", info.State.NumDeleted, restoreAdvice)
	}
	return stream, checkLog(info.Config)
}

// Replicas is how many copies a new stream or bucket gets: three on a cluster.
func Replicas(conn *nats.Conn) int {
	if conn.ConnectedClusterName() != "" {
		return 3
	}
	return 1
}

// EnsureStream creates a stream unless it exists. One that exists stays as its operator left it.
func EnsureStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Metadata, config.Replicas = FormatMetadata(), Replicas(js.Conn())
	config.Metadata[idKey] = rand.Text()
	stream, err := js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, config)
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = js.Stream(ctx, config.Name) // another service was first
		}
	}
	switch {
	case err != nil && Passing(js.Conn(), err):
		return nil, fmt.Errorf("open the stream %s: %w", config.Name, err)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, errors.New("this NATS account has no JetStream; start the server with -js, and give berth's services an account that may use it")
	case err != nil:
		return nil, fmt.Errorf("open the stream %s (berth needs nats-server 2.12 or newer): %w", config.Name, err)
	}
	return stream, CheckFormat("the stream "+config.Name, stream.CachedInfo().Config.Metadata)
}

// FromLeader returns a handle whose reads go to the stream's leader. Those of a bucket otherwise
// go to any server, which may not yet have what was just stored.
func FromLeader(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, name)
	if err == nil {
		stream.CachedInfo().Config.AllowDirect = false
	}
	return stream, err
}

// FormatMetadata marks a stream or a bucket with the format that this build writes.
func FormatMetadata() map[string]string {
	return map[string]string{formatKey: strconv.Itoa(state.Format)}
}

// CheckFormat refuses a stream or a bucket that a newer berth has made.
func CheckFormat(what string, metadata map[string]string) error {
	if level, _ := strconv.Atoi(metadata[formatKey]); level > state.Format {
		return state.TooNewError{What: what, Level: level}
	}
	return nil
}

// checkLog refuses a stream on which facts would be lost or not be seen.
func checkLog(config jetstream.StreamConfig) error {
	var fault string
	switch {
	case !config.AllowAtomicPublish:
		fault = "does not allow atomic batches, which need nats-server 2.12 or newer"
	case config.RePublish == nil:
		fault = "does not republish to berth.event.>"
	case config.Storage != jetstream.FileStorage, config.Retention != jetstream.LimitsPolicy, config.MaxAge > 0,
		config.MaxMsgsPerSubject > 0, config.Discard == jetstream.DiscardOld && (config.MaxBytes > 0 || config.MaxMsgs > 0):
		fault = "is set to forget messages; give it file storage, no age limit and the discard policy new"
	default:
		return nil
	}
	return fmt.Errorf("the stream %s %s", LogStream, fault)
}

// LargestGang is how many tasks one placement can have on a server.
func LargestGang(conn *nats.Conn) int {
	const taskBytes = 2048 // with 16 GPUs, each by its UUID
	return max(1, int(conn.MaxPayload()/taskBytes))
}

// ServerWarnings lists what is, or may be, wrong with a server that berth did not configure.
func ServerWarnings(conn *nats.Conn) []string {
	warnings := []string{"berth cannot see this server's sync_interval; unless it is always, a power failure can lose accepted jobs"}
	if conn.MaxPayload() < MaxPayload {
		warnings = append(warnings, fmt.Sprintf("the server's max_payload is %s; set it to %s, or gangs of more than %d tasks are refused",
			events.Size(conn.MaxPayload()), events.Size(MaxPayload), LargestGang(conn)))
	}
	if !conn.AuthRequired() {
		warnings = append(warnings, "the server asks for no credentials, so anyone who can reach it can run commands on the nodes")
	}
	return warnings
}
