package stream

import (
	"errors"
	"io"
	"testing"

	"github.com/berth/berth/internal/eventlog/natstest"
)

func newPair(t *testing.T) (listener, dialler *Conn) {
	conn, subjects := natstest.Start(t).Connect(), Subjects{Send: "there", Receive: "back"}
	listener, err := Listen(conn, subjects)
	natstest.Must(t, err)
	dialler, err = Dial(conn, subjects.Reversed())
	natstest.Must(t, err)
	t.Cleanup(func() { _, _ = listener.Close(), dialler.Close() })
	return listener, dialler
}

func TestAWriterWaitsForItsReader(t *testing.T) {
	writer, reader := newPair(t)
	const size = 5 * window
	written := make(chan error, 1)
	go func() {
		_, err := writer.Write(make([]byte, size))
		written <- errors.Join(err, writer.Close())
	}()
	natstest.Eventually(t, "a whole window to arrive", func() bool {
		reader.mu.Lock()
		defer reader.mu.Unlock()
		return reader.received == window
	})
	// A writer that went on would have broken the stream.
	if read, err := io.Copy(io.Discard, reader); read != size || err != nil {
		t.Errorf("%d bytes were read, and then: %v", read, err)
	}
	natstest.Must(t, natstest.Receive(t, written))
}

func TestALostMessageIsNeverTakenForTheEnd(t *testing.T) {
	reader, writer := newPair(t)
	_, err := writer.Write([]byte("first"))
	natstest.Must(t, err)
	writer.mu.Lock()
	writer.sent += 7 // as if NATS had dropped these
	writer.mu.Unlock()
	natstest.Must(t, writer.Close())
	if read, err := io.ReadAll(reader); string(read) != "first" || !errors.Is(err, ErrBroken) {
		t.Errorf("%q was read, and then: %v", read, err)
	}
}
