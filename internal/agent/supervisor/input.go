package supervisor

import (
	"context"
	"encoding/binary"
	"errors"
	"net"

	"github.com/berth/berth/internal/session"
)

// inputVisit is the agent's handle on a task's standard input. The supervisor holds the input itself open,
// so the task never takes a lost connection for the end of it.
type inputVisit struct {
	conn   *net.UnixConn
	offset uint64
}

// OpenInput takes over the task's standard input from any earlier visit.
func (t *Task) OpenInput(ctx context.Context) (session.Input, error) {
	conn, err := t.visit(ctx)
	if err != nil {
		return nil, err
	}
	v := &inputVisit{conn: conn}
	v.tell(message{Kind: openInput})
	if err := binary.Read(conn, binary.LittleEndian, &v.offset); err != nil {
		return nil, errors.New("the task has ended, or takes no input")
	}
	return v, nil
}

// tell leaves a failure to Wait.
func (v *inputVisit) tell(m message) { _, _ = v.conn.Write(m.encode()) }

func (v *inputVisit) Offset() uint64 { return v.offset }

func (v *inputVisit) Write(data []byte) (int, error) {
	if _, err := v.conn.Write(append(message{Kind: inputData, A: uint32(len(data))}.encode(), data...)); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (v *inputVisit) Resize(size session.Size) {
	v.tell(message{Kind: inputResize, A: size.Columns, B: size.Rows})
}

func (v *inputVisit) End() { v.tell(message{Kind: inputEnd}) }

func (v *inputVisit) Wait() error {
	_, err := v.conn.Read(make([]byte, 1))
	return err
}
