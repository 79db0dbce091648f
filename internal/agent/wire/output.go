package wire

import (
	"bytes"
	"errors"

	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Output carries what a task has printed since a cursor. It travels as a line of JSON and then
// the output's frames, since base64 in JSON would cost the server more than storing it does.
type Output struct {
	ID      output.TaskID   `json:"id"`
	From    output.Cursor   `json:"from"`
	FileEnd int64           `json:"file_end"`
	Output  []events.Output `json:"-"`
}

// OutputReply says where to go on, once the output is stored.
type OutputReply struct {
	Next  output.Cursor `json:"next"`
	Error string        `json:"error,omitempty"`
	// Unwanted says that the log knows of no such task on this agent, as after its job has expired.
	Unwanted bool `json:"unwanted,omitempty"`
}

// Encode gives the message.
func (o Output) Encode() []byte {
	line, _ := json.Marshal(o) // strings and numbers always encode
	return output.AppendFrames(append(line, '\n'), o.Output)
}

// DecodeOutput reads a message, which it does not copy.
func DecodeOutput(message []byte) (o Output, err error) {
	line, frames, split := bytes.Cut(message, []byte("\n"))
	var whole bool
	o.Output, whole = output.SplitFrames(frames)
	if !split || !whole {
		return o, errors.New("the output is cut short")
	}
	err = json.Unmarshal(line, &o)
	return o, err
}
