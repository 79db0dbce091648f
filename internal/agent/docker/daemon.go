package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/system"
	moby "github.com/moby/moby/client"
)

// Daemon is what a daemon can do.
type Daemon struct {
	// GPUs says that it can hand NVIDIA devices to a container.
	GPUs bool
	// LiveRestore says that containers run on while it restarts.
	LiveRestore bool
}

// Ping is the cheapest way to tell whether the daemon answers.
func (c *Client) Ping(ctx context.Context) error {
	_, err := new(exchange).open(ctx, c.address)
	return err
}

// Describe asks the daemon what it can do.
func (c *Client) Describe(ctx context.Context) (Daemon, error) {
	answer, err := callDaemon(ctx, c, (*moby.Client).Info, moby.InfoOptions{})
	info := answer.Info
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; add the agent's user to the group that owns the socket", err)
	}
	_, runtime := info.Runtimes["nvidia"]
	// The daemon also takes the toolkit's hook from its PATH, and does not tell of that.
	_, noHook := exec.LookPath("nvidia-container-runtime-hook")
	cdi := slices.ContainsFunc(info.DiscoveredDevices, func(device system.DeviceInfo) bool {
		return strings.HasPrefix(device.ID, "nvidia.com/gpu")
	})
	return Daemon{GPUs: runtime || noHook == nil || cdi, LiveRestore: info.LiveRestoreEnabled}, err
}
