package supervisor

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOutputIsByteExact(t *testing.T) {
	data := make([]byte, 3<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	must(t, err)
	f := newFixture(t)
	f.write("out", string(data[:2<<20]), 0o600)
	f.write("err", string(data[2<<20:]), 0o600)
	f.start(shell(f.work, "cat out & cat err >&2; wait")).expectEnd("0")
	f.expectOutput(Stdout, string(data[:2<<20]))
	f.expectOutput(Stderr, string(data[2<<20:]))
}

func TestOutputKeepsArrivalOrder(t *testing.T) {
	f := runScript(t, "echo 1; "+until("go")+"; echo 2 > /dev/stderr; echo 3 > /dev/stdout; echo $$ > written")
	f.awaitOutput("1")
	// Both pipes fill while the supervisor cannot look.
	supervisor := f.supervisor()
	supervisor.signal(unix.SIGSTOP)
	f.touch("go")
	f.processIn("written")
	supervisor.signal(unix.SIGCONT)
	f.expectEnd("0")
	want := []Chunk{{Stdout, []byte("1\n")}, {Stderr, []byte("2\n")}, {Stdout, []byte("3\n")}}
	if got := f.chunks(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPipeHeldByAnOutsiderDoesNotDelayTheEnd(t *testing.T) {
	f := runScript(t, "echo $$ > main; "+until("go")+"; echo last")
	pipe, err := os.OpenFile(procPath(f.processIn("main").pid, "fd/1"), os.O_WRONLY, 0)
	must(t, err)
	defer release(pipe)
	f.touch("go")
	f.expectEnd("0")
	f.expectOutput(Stdout, "last\n")
}

func TestUnreadWakeupsDoNotBlockTheTask(t *testing.T) {
	f := runScript(t, until("go")+"; head -c 1000000 /dev/zero; exit 2")
	f.Close()
	supervisor := f.supervisor()
	wake, err := unix.Open(filepath.Join(f.dir, wakeName), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	for err == nil {
		_, err = unix.Write(wake, []byte{wakeOutput})
	}
	must(t, unix.Close(wake))
	f.touch("go")
	f.eventually("the supervisor to exit", func() bool { return !isAlive(supervisor) })
	f.adopt()
	f.expectEnd("2")
	f.expectOutput(Stdout, string(make([]byte, 1000000)))
}

// A limit on file size stands in for a full disk, which takes privileges to make.
func TestFullDisk(t *testing.T) {
	const room, flood = slotCount * slotBytes, 500_000
	limitFiles := func(f *fixture, size uint64) {
		var limit unix.Rlimit
		must(f.t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
		limit.Cur = min(size, limit.Max)
		must(f.t, unix.Prlimit(f.supervisor().pid, unix.RLIMIT_FSIZE, &limit, nil))
	}
	script := fmt.Sprintf("head -c %d /dev/zero; echo; %s; head -c %d /dev/zero; echo $$ > flooded; %s; echo last; exit 6",
		room, until("go"), flood, until("finish"))
	for name, after := range map[string]uint64{"to the end": room, "for a while": unix.RLIM_INFINITY} {
		t.Run(name, func(t *testing.T) {
			f := runScript(t, script)
			f.awaitOutput("\n")
			limitFiles(f, room)
			f.touch("go")
			f.processIn("flooded")
			limitFiles(f, after)
			f.touch("finish")
			f.expectEnd("6")
			f.adopt()
			total, kept := room+len("\n")+flood+len("last\n"), f.output(Stdout)
			if counted := f.Status().OutputBytes; counted != int64(total) {
				t.Errorf("%d of %d bytes are counted", counted, total)
			}
			if whole := len(kept) == total && strings.HasSuffix(kept, "last\n"); whole != (after > room) {
				t.Errorf("%d of %d bytes are kept", len(kept), total)
			}
		})
	}
}

func TestUnsentOutputKeepsItsStartAndItsEnd(t *testing.T) {
	const limit, flood = 1 << 20, 20 << 20
	for name, confine := range map[string]func(*Launch){
		"past the limit":  func(launch *Launch) { launch.OutputBytes = limit },
		"on a short disk": func(launch *Launch) { launch.DiskReserve = 1 << 60 },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			launch := shell(f.work, fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", flood))
			confine(&launch)
			f.start(launch).expectEnd("0")
			kept := f.output(Stdout)
			if len(kept) > 2*limit || !strings.HasPrefix(kept, "first\n") || !strings.HasSuffix(kept, "last\n") {
				t.Errorf("%d bytes are kept, from %.9q", len(kept), kept)
			}
		})
	}
}
