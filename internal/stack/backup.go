package stack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/client"
)

// homeFiles are what a stack cannot make again. An agent's identity is not among them: without
// its records it would vouch for tasks that it knows nothing of, and sweep their containers away.
var homeFiles = []string{"accounts.json", "authority.json", "config.yaml"}

// Backup writes a stack to a new file, whether or not it is running.
func Backup(ctx context.Context, p Process, path string, withOutput bool) (summary eventlog.Summary, err error) {
	if _, err := os.Lstat(path); err == nil {
		return summary, fmt.Errorf("%s exists, and a backup overwrites nothing; give another name", path)
	}
	files := map[string][]byte{}
	for _, name := range homeFiles {
		if data, err := os.ReadFile(filepath.Join(p.Home, name)); err == nil {
			files[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return summary, err
		}
	}
	err = p.withServer(ctx, func(conn *nats.Conn) error {
		if _, err := patiently(ctx, p, conn, func() (bool, error) { return true, eventlog.ExpectLog(ctx, conn) }); err != nil {
			return err
		}
		log, err := p.openLog(ctx, conn)
		if err != nil {
			return err
		}
		defer log.Close()
		for try := 0; try == 0 || (try < 3 && errors.Is(err, eventlog.ErrOvertaken)); try++ {
			err = disk.WriteFrom(path, func(file io.Writer) (err error) {
				summary, err = log.Backup(ctx, file, files, withOutput)
				return err
			})
		}
		return err
	})
	return summary, err
}

// withServer logs in as the services. If the home is that of a berth up which is not running, it runs the server meanwhile.
func (p Process) withServer(ctx context.Context, use func(*nats.Conn) error) error {
	w := wiring{Process: p}
	login, err := w.openOwnHome()
	if err != nil && !errors.Is(err, client.ErrNoStack) {
		return err
	}
	var options []nats.Option
	_, neverUp := os.Stat(upLock(p.Home))
	if _, isExternal := p.external(); !isExternal && (neverUp == nil || errors.Is(err, client.ErrNoStack)) {
		if unlock, lockErr := disk.Lock(upLock(p.Home), false); lockErr == nil {
			defer unlock()
			server := &embedded{home: p.Home, accounts: w.accounts, logger: p.Logger}
			err = server.start(ctx)
			if err != nil {
				return err
			}
			defer server.stop()
			login = client.Config{NATSURL: "nats://in-process", NATSUser: serviceUser, NATSPassword: w.accounts.ServicePassword}
			options = append(options, nats.InProcessServer(server))
		}
	}
	if err != nil {
		return err
	}
	conn, err := login.Dial(options...)
	if err != nil {
		return fmt.Errorf("no server answers at %s (%w)", login.Servers(), err)
	}
	defer conn.Close()
	return use(conn)
}

func upLock(home string) string { return filepath.Join(home, "up.lock") }
