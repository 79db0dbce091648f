package natsserver

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/eventlog/natstest"
)

func TestAFailedWriteIsNoticedWhateverItsCause(t *testing.T) {
	home := t.TempDir()
	keys, err := auth.OpenKeys(home, "user-a")
	natstest.Must(t, err)
	embedded, err := Start(natstest.Context(t), Options{Home: home, Keys: keys, Logger: slog.New(slog.DiscardHandler)})
	natstest.Must(t, err)
	defer embedded.Stop()
	login := InProcessLogin(auth.ServiceUser, keys.ServicePassword)
	conn, err := login.Dial(embedded.InProcess())
	natstest.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	natstest.Must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "A", Subjects: []string{"a"}})
	natstest.Must(t, err)
	if embedded.hasStoppedStoring() {
		t.Fatal("a healthy server has stopped storing")
	}

	// The stream's second block cannot be created, although the disk has room.
	second := filepath.Join(string(FolderOf(home)), "jetstream", servicesAccount, "streams", "A", "msgs", "2.blk")
	natstest.Must(t, os.Mkdir(second, 0o700))
	natstest.Eventually(t, "a write to fail", func() bool {
		_, err := js.Publish(t.Context(), "a", make([]byte, 1<<20))
		return err != nil
	})
	if cause := embedded.AwaitWriteFailure(natstest.Context(t)); !strings.Contains(cause, "2.blk") {
		t.Errorf("the cause is %q", cause)
	}
}
