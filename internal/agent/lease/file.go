package lease

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/berth/berth/internal/support/json"
)

// fileBytes is the file's usual size, so that each write replaces it in place, also on a full disk.
const fileBytes = 4096

// Write shares the lease with the supervisors. It does not sync, since no task outlasts the host.
func (l *Lease) Write(file *os.File) error {
	body, _ := json.Marshal(l) // strings and numbers always encode
	_, err := file.WriteAt(fmt.Appendf(nil, "%-*s", fileBytes, checksum(body)+" "+string(body)+"\n"), 0)
	return err
}

// Read is false for a file that is missing, or is being written at this moment.
func Read(path string) (l Lease, intact bool) {
	text, _ := os.ReadFile(path)
	line, _, _ := bytes.Cut(text, []byte("\n"))
	sum, body, _ := bytes.Cut(line, []byte(" "))
	intact = string(sum) == checksum(body) && json.Unmarshal(body, &l) == nil
	return l, intact
}

func checksum(body []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) }
