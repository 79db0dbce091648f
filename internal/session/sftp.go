package session

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/pkg/sftp"
)

// SFTPCommand is the hidden first argument that makes the berth binary an SFTP server. It runs as one of a task's
// processes, so an agent never touches a file for a session.
const SFTPCommand = "serve-sftp"

// SFTPMain serves SFTP on standard input and output, and returns the exit code.
func SFTPMain() int {
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	if err == nil {
		err = server.Serve()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintf(os.Stderr, "berth %s: %v\n", SFTPCommand, err)
		return 1
	}
	return 0
}
