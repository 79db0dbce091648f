package wire

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/pkg/events"
)

// Output carries what a task has printed since a cursor. It travels as a line of JSON and then
// the output's frames, since base64 in JSON would cost the server more than storing it does.
type Output struct {
	ID      eventlog.TaskID `json:"id"`
	From    eventlog.Cursor `json:"from"`
	FileEnd int64           `json:"file_end"`
	Output  []events.Output `json:"-"`
}

// OutputReply says where to go on, once the output is stored.
type OutputReply struct {
	Next  eventlog.Cursor `json:"next"`
	Error string          `json:"error,omitempty"`
	// Unwanted says that the log knows of no such task on this agent, as after its job has expired.
	Unwanted bool `json:"unwanted,omitempty"`
}

// Encode gives the message.
func (o Output) Encode() []byte {
	line, _ := json.Marshal(o) // strings and numbers always encode
	return eventlog.AppendFrames(append(line, '\n'), o.Output)
}

// DecodeOutput reads a message, which it does not copy.
func DecodeOutput(message []byte) (o Output, err error) {
	line, frames, split := bytes.Cut(message, []byte("\n"))
	var whole bool
	o.Output, whole = eventlog.SplitFrames(frames)
	if !split || !whole {
		return o, errors.New("the output is cut short")
	}
	err = json.Unmarshal(line, &o)
	return o, err
}
