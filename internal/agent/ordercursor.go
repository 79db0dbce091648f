package agent

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
)

// orderCursor is the newest order that the agent has carried out. A server that was paused can deliver an
// older one after the agent has restarted, which would stop newer tasks or start a finished one again.
type orderCursor struct {
	Version  int    `json:"version"`
	Log      string `json:"log"`
	Takeover uint64 `json:"takeover"`
	Sequence uint64 `json:"sequence"`
}

// cursorBytes is the file's fixed size, so that each write replaces it in place, also on a full disk.
const cursorBytes = 256

func (f *Folder) openOrderCursor() (err error) {
	path := filepath.Join(f.path, "obeyed.json")
	if disk.Read(path, &f.cursorAtStart) != nil {
		f.cursorAtStart = orderCursor{} // there is none yet, or a power failure has taken it
	}
	f.cursorFile, err = os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	f.orderCursor = f.cursorAtStart
	return err
}

func (o orderCursor) isAfter(order wire.Order) bool {
	return order.Log == o.Log && order.Takeover == o.Takeover && order.Sequence < o.Sequence
}

// noteOrder does not sync, since it comes with every order and has only to outlast the process.
func (f *Folder) noteOrder(order wire.Order) {
	noted := orderCursor{disk.Version, order.Log, order.Takeover, order.Sequence}
	if noted == f.orderCursor || f.orderCursor.isAfter(order) {
		return
	}
	f.orderCursor = noted
	text, _ := json.Marshal(noted) // strings and numbers always encode
	_, _ = f.cursorFile.WriteAt(append(text, bytes.Repeat([]byte{' '}, max(0, cursorBytes-len(text)))...),
		0) // the order is obeyed in any case
}
