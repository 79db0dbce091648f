package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// CheckFolder says why the account cannot work in a folder.
func (a *Account) CheckFolder(dir string) error {
	return a.Act(func() error {
		_, err := os.Stat(dir + "/.") // which takes a folder, and the right to enter it
		return errors.Unwrap(err)
	})
}

// CanWrite reports whether the account may write to a file or a folder.
func (a *Account) CanWrite(path string) bool {
	return a.Act(func() error { return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) }) == nil
}

// Act calls look with the account's rights to files. The kernel keeps those for each thread,
// so other goroutines do not get them.
func (a *Account) Act(look func() error) error {
	if a == nil {
		return look()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := unix.Getgroups()
	if err != nil {
		return err
	}
	if err := unix.Setgroups(a.groupIDs()); err != nil {
		return fmt.Errorf("act as %s: %w", a.Name, err)
	}
	// These two report no failure, but the fork that follows does. What was given up can be had back.
	_, _ = unix.Setfsgid(int(a.GID)), unix.Setfsuid(int(a.UID))
	defer func() {
		_ = unix.Setfsuid(os.Geteuid())
		_ = unix.Setfsgid(os.Getegid())
		_ = unix.Setgroups(own)
	}()
	return look()
}

func (a *Account) groupIDs() []int {
	groups := make([]int, len(a.Groups))
	for i, group := range a.Groups {
		groups[i] = int(group)
	}
	return groups
}

// adopt gives the account its output pipes, or it could not open /dev/stdout.
func (a *Account) adopt(attributes *syscall.SysProcAttr, pipes ...int) error {
	if a == nil {
		return nil
	}
	attributes.Credential = &syscall.Credential{Uid: a.UID, Gid: a.GID, Groups: a.Groups}
	for _, pipe := range pipes {
		if err := unix.Fchown(pipe, int(a.UID), int(a.GID)); err != nil {
			return fmt.Errorf("act as %s: %w", a.Name, err)
		}
	}
	return nil
}

// Dial connects as the account, which is what a firewall or a server that asks for its peer then sees.
func (a *Account) Dial(ctx context.Context, address netip.AddrPort) (conn net.Conn, err error) {
	err = a.Act(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address.String())
		return err
	})
	return conn, err
}
