package hardware

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fatalXIDs is the errors after which a card needs a reset or repair. Any other may be an
// application's doing, and a job must not be able to take cards out.
var fatalXIDs = map[int]string{
	48:  "uncorrectable ECC error",
	62:  "an internal microcontroller halted",
	64:  "faulty memory could not be remapped",
	74:  "NVLink error",
	79:  "it has fallen off the bus",
	94:  "contained uncorrectable ECC error",
	95:  "uncontained uncorrectable ECC error",
	119: "its system processor does not answer",
	120: "its system processor failed",
	140: "unrecovered ECC error",
	143: "it failed to initialize",
}

// DescribeXID says what an XID means, and whether it is the card's own fault.
func DescribeXID(xid int) (message string, fatal bool) {
	meaning, fatal := fatalXIDs[xid]
	return fmt.Sprintf("XID %d: %s", xid, meaning), fatal
}

// xidRecord matches a record of /dev/kmsg: priority, sequence and microseconds since boot, then the
// driver's words. A priority above 7 is a program's, and not the kernel's.
var xidRecord = regexp.MustCompile(
	`^[0-7],(\d+),(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+)[^)]*\): (\d+),`)

// xidLog follows the kernel's log. NVML tells of XIDs only while it is held open, which would keep
// admins from resetting a card, and would miss those that come while the agent is away.
type xidLog struct {
	kernel kernel
	fd     int
	opened bool
	newest map[pciAddress]Error // of the fatal ones
}

// catchUp reads the records that have come since the last call.
func (l *xidLog) catchUp() (err error) {
	path := filepath.Join(l.kernel.root, "dev/kmsg")
	if !l.opened {
		l.fd, err = unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		l.opened, l.newest = true, map[pciAddress]Error{}
	}
	buffer := make([]byte, 16<<10) // a read gives one whole record
	for {
		n, err := unix.Read(l.fd, buffer)
		switch {
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINTR): // the first says that records were overwritten
		case errors.Is(err, unix.EAGAIN), err == nil && n == 0:
			return nil
		case err != nil:
			return fmt.Errorf("read %s: %w", path, err)
		default:
			for record := range strings.Lines(string(buffer[:n])) {
				l.note(record)
			}
		}
	}
}

func (l *xidLog) note(record string) {
	parts := xidRecord.FindStringSubmatch(record)
	if parts == nil {
		return
	}
	xid, _ := strconv.Atoi(parts[4]) // one that overflows is not fatal
	message, fatal := DescribeXID(xid)
	if !fatal {
		return
	}
	found := newError("xid-"+parts[1]+"-"+l.kernel.bootID(), message)
	uptime, _, _ := strings.Cut(l.kernel.text("proc/uptime"), " ")
	now, nowErr := time.ParseDuration(uptime + "s")
	then, err := time.ParseDuration(parts[2] + "us")
	if err == nil && nowErr == nil {
		found.At = time.Now().Add(then - now)
	}
	l.newest[parsePCIAddress(parts[3]+".0")] = found
}
