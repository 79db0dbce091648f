package backup

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/support/disk"
)

func TestTheLinkedServerIsProven(t *testing.T) {
	if !slices.Contains(provenServers, server.VERSION) {
		t.Fatalf("Verify checks nothing with nats-server %s. Compare blocks.go with that version's server/filestore.go, "+
			"add the version to provenServers, and see that this package's other tests pass.", server.VERSION)
	}
}

// storedBy has the linked server write a log, with records of every kind, and returns its folder and last sequence.
func storedBy(t testing.TB, compression jetstream.StoreCompression, key string) (folder string, last uint64) {
	t.Helper()
	folder = t.TempDir()
	running, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: folder, JetStreamKey: key,
	})
	natstest.Must(t, err)
	running.Start()
	defer running.WaitForShutdown()
	defer running.Shutdown()
	natstest.Eventually(t, "the server", func() bool { return running.ReadyForConnections(natstest.Patience) })
	conn, err := nats.Connect("", nats.InProcessServer(running))
	natstest.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	natstest.Must(t, err)
	ctx := natstest.Context(t)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streams.Log, Subjects: []string{"a.>"}, Compression: compression})
	natstest.Must(t, err)
	for i := range 200 { // enough for three blocks
		message := &nats.Msg{Subject: fmt.Sprint("a.", i%7), Data: bytes.Repeat([]byte{byte(i)}, i*1000)}
		if i%2 == 0 {
			message.Header = nats.Header{"Content-Type": {"text/plain"}}
		}
		ack, err := js.PublishMsg(ctx, message)
		natstest.Must(t, err)
		last = ack.Sequence
	}
	natstest.Must(t, stream.DeleteMsg(ctx, 50))
	natstest.Must(t, stream.SecureDeleteMsg(ctx, 51))
	natstest.Must(t, stream.Purge(ctx, jetstream.WithPurgeSequence(10)))
	natstest.Must(t, stream.Purge(ctx, jetstream.WithPurgeSubject("a.5")))
	if compression != jetstream.NoCompression {
		natstest.Eventually(t, "a compressed block", func() bool {
			data, _ := os.ReadFile(blockPaths(t, folder)[0])
			return bytes.HasPrefix(data, []byte(compressedMagic))
		})
	}
	KeepMark(folder, func() uint64 { return last })()
	return folder, last
}

func blockPaths(t testing.TB, folder string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, "jetstream", "*", "streams", streams.Log, "msgs", "*.blk"))
	if err != nil || len(paths) < 2 {
		t.Fatalf("the blocks are %q: %v", paths, err)
	}
	return paths
}

// flipBit damages the first record of a block. Doing it again undoes that.
func flipBit(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	natstest.Must(t, err)
	data[headBytes+1] ^= 1
	natstest.Must(t, os.WriteFile(path, data, 0o600))
}

func expectDamage(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "is damaged") || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want damage with %q", err, mention)
	}
}

func TestTheLinkedServersFilesAreReadWholeAndDamageIsFound(t *testing.T) {
	folder, last := storedBy(t, jetstream.NoCompression, "")
	expected, err := Verify(folder)
	if err != nil || len(expected.Warnings) > 0 {
		t.Fatalf("healthy files gave %v and %q", err, expected.Warnings)
	}
	natstest.Must(t, expected.Check(map[string]uint64{streams.Log: last}))
	expectDamage(t, expected.Check(nil), "cannot open the stream")
	for _, path := range blockPaths(t, folder) {
		flipBit(t, path)
		_, err := Verify(folder)
		expectDamage(t, err, path)
		flipBit(t, path)
	}
	KeepMark(folder, func() uint64 { return last + 1 })()
	_, err = Verify(folder)
	expectDamage(t, err, fmt.Sprint("the log ends at message ", last))
}

func expectUnverified(t *testing.T, folder string, last uint64) {
	t.Helper()
	expected, err := Verify(folder)
	if err != nil || len(expected.Warnings) != 1 {
		t.Fatalf("got %v and the warnings %q, want one warning", err, expected.Warnings)
	}
	natstest.Must(t, expected.Check(map[string]uint64{streams.Log: last}))
	expectDamage(t, expected.Check(map[string]uint64{streams.Log: last - 1}), "the log ends at message")
}

func TestFilesOfAnUnprovenServerAreUnverifiedAndNotDamaged(t *testing.T) {
	folder, last := storedBy(t, jetstream.NoCompression, "")
	flipBit(t, blockPaths(t, folder)[0]) // as a change of the format would look

	t.Run("the server that wrote them", func(t *testing.T) {
		natstest.Must(t, disk.Write(markPath(folder), mark{Version: disk.Version, Sequence: last, Server: "99.0.0"}))
		expectUnverified(t, folder, last)
	})
	natstest.Must(t, disk.Write(markPath(folder), mark{Version: disk.Version, Sequence: last}))
	t.Run("the linked server", func(t *testing.T) {
		defer func(proven []string) { provenServers = proven }(provenServers)
		provenServers = nil
		expectUnverified(t, folder, last)
	})
	t.Run("the first release's mark", func(t *testing.T) {
		_, err := Verify(folder)
		expectDamage(t, err, "bad record")
	})
}

func TestCompressedOrEncryptedFilesAreUnverifiedAndNotDamaged(t *testing.T) {
	folder, last := storedBy(t, jetstream.NoCompression, "a key")
	expectUnverified(t, folder, last)

	folder, last = storedBy(t, jetstream.S2Compression, "")
	expectUnverified(t, folder, last)
	paths := blockPaths(t, folder)
	flipBit(t, paths[len(paths)-1]) // the newest block is not compressed
	_, err := Verify(folder)
	expectDamage(t, err, "bad record")
}
