package client

import (
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// Every server that the connection's own can reach answers on this subject, in any account.
	rollCallSubject = "$SYS.REQ.ACCOUNT.PING.STATZ"
	rollCallEvery   = 2 * time.Second
	rollCallTimeout = time.Second
)

// stayWithCluster leaves a server that hangs or is cut off from the others, within seconds.
func stayWithCluster(conn *nats.Conn) {
	var permitted bool
	var vainMoves int
	for moved := time.Now(); !conn.IsClosed(); time.Sleep(rollCallEvery) {
		reconnects := conn.Stats().Reconnects
		answers := rollCall(conn)
		permitted = permitted || answers > 0
		if answers > 1 {
			vainMoves = 0
			continue
		}
		// Every server may be alone, or only seem so.
		futile := answers == 1 && vainMoves >= len(conn.Servers()) && time.Since(moved) < time.Minute
		if permitted && !futile && len(conn.Servers()) > 1 && rollCall(conn) <= 1 && conn.IsConnected() &&
			conn.Stats().Reconnects == reconnects {
			_ = conn.ForceReconnect() // it fails only once the connection is closed
			vainMoves, moved = vainMoves+1, time.Now()
		}
	}
}

// rollCall counts the servers that answer, up to two.
func rollCall(conn *nats.Conn) (answers int) {
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return 0
	}
	defer func() { _ = replies.Unsubscribe() }()
	err = conn.PublishRequest(rollCallSubject, replies.Subject, []byte(`{"include_unused": true}`))
	for deadline := time.Now().Add(rollCallTimeout); err == nil && answers < 2; {
		_, err = replies.NextMsg(time.Until(deadline))
		if err == nil {
			answers++
		}
	}
	return answers
}
