package wire

import (
	"bytes"

	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// TopicFiles is where an agent asks the gateway for a task's files, and sends it the outputs.
const TopicFiles = "files"

// FilesAction is what a FilesRequest asks for.
type FilesAction string

// The actions. Each is safe to repeat.
const (
	ListFiles     FilesAction = "list"    // gives Files and Outputs
	GetPiece      FilesAction = "get"     // Piece gives its bytes
	MissingPieces FilesAction = "missing" // Pieces gives Missing
	PutPiece      FilesAction = "put"     // takes a piece's bytes
	PutOutput     FilesAction = "output"  // Pieces is the manifest of the spec's output with the index Output
)

// FilesRequest is a request on behalf of a task.
type FilesRequest struct {
	Task   output.TaskID  `json:"task"`
	Action FilesAction    `json:"action"`
	Piece  events.Piece   `json:"piece,omitzero"`
	Pieces []events.Piece `json:"pieces,omitempty"`
	Output int            `json:"output,omitempty"`
}

// FilesReply answers FilesRequest.
type FilesReply struct {
	Error *events.Refusal `json:"error,omitempty"`
	// Files is the manifest of the job's snapshot, if it has one.
	Files   []events.Piece        `json:"files,omitempty"`
	Outputs []events.StoredOutput `json:"outputs,omitempty"`
	Missing []events.Piece        `json:"missing,omitempty"`
}

// EncodeFiles gives a request or a reply as a line of JSON, followed by a piece's bytes if it has any.
func EncodeFiles[Head FilesRequest | FilesReply](head Head, data []byte) []byte {
	line, _ := json.Marshal(head) // strings and numbers always encode
	return append(append(line, '\n'), data...)
}

// DecodeFiles undoes EncodeFiles.
func DecodeFiles[Head FilesRequest | FilesReply](message []byte) (head Head, data []byte, err error) {
	line, data, _ := bytes.Cut(message, []byte("\n"))
	err = json.Unmarshal(line, &head)
	return head, data, err
}
