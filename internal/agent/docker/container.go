package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/pkg/events"
)

// Container is what a task's container runs, and what it may use.
type Container struct {
	Name   string
	Labels map[string]string
	Image  string
	// Command replaces the image's entrypoint, unless it is zero.
	Command events.Command
	// Env is NAME=VALUE, added to the image's. Of two with one name, the later counts.
	Env []string
	// Workdir and User, if empty, are the image's.
	Workdir, User string
	Groups        []uint32
	// Unprivileged keeps a setuid program in the image from making its user root.
	Unprivileged bool
	// LogBytes, unless 0, is the size at which Docker empties its copy of the output.
	LogBytes int64
	Mounts   []Mount
	// GPUs are UUIDs.
	GPUs []string
	// CPUMilli is its weight when cores are short, and with LimitCPU also the most that it gets.
	CPUMilli              int64
	LimitCPU              bool
	MemoryBytes, SHMBytes int64
	// RDMA is a folder of InfiniBand devices to hand over, along with the right to lock memory.
	RDMA string
	// UnlimitedMemlock extends that right to a user other than root.
	UnlimitedMemlock bool
	// OpenFiles, unless 0, is its limit on those.
	OpenFiles uint64
}

// Mount puts a Path of the host, or else a Volume of Docker's, at Target.
type Mount struct {
	Path, Volume, Target string
	ReadOnly             bool
}

// shell runs the script in $1. A container dies with its first process, and a shell dies of
// SIGTERM at once, so this one stays until the rest have used their grace. Its own
// complaints, such as "Terminated", are not the task's output.
const shell = `exec 3>&2 2>/dev/null
trap 'berth_stopping=1' TERM
(exec 2>&3 3>&-; if command -v bash >/dev/null; then exec bash -c "$1"; else exec /bin/sh -c "$1"; fi)
set -- $?
while [ "$berth_stopping" ] && kill -0 -1 && sleep 0.1; do :; done
exit $1`

type object = map[string]any

// ErrUnfit says that a container is refused for what it asks, and not for the state of the host.
var ErrUnfit = errors.New("its container cannot be made")

// Create makes a container without starting it.
func (c *Client) Create(ctx context.Context, container Container) error {
	env, err := container.environment()
	if err != nil {
		return err
	}
	for _, mount := range container.Mounts {
		// The daemon would make an empty one, and the job would run without its data.
		if err := c.checkVolume(ctx, mount.Volume); err != nil {
			return err
		}
	}
	config := object{
		"Image": container.Image, "Labels": container.Labels, "Env": env, "WorkingDir": container.Workdir, "User": container.User,
		"StopSignal": "SIGTERM", "Healthcheck": object{"Test": []string{"NONE"}}, "HostConfig": container.hostConfig(),
	}
	if command := container.Command; command.Script != "" {
		config["Entrypoint"] = []string{"/bin/sh", "-c", shell, "berth", command.Script}
	} else if len(command.Args) > 0 {
		config["Entrypoint"] = command.Args
	}
	err = c.call(ctx, request{method: http.MethodPost, path: "/containers/create", query: url.Values{"name": {container.Name}}, body: config}, nil)
	if hasStatus(err, http.StatusBadRequest) {
		return fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	return err
}

func (c *Client) checkVolume(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	err := c.call(ctx, request{method: http.MethodGet, path: "/volumes/" + name}, nil)
	if hasStatus(err, http.StatusNotFound) {
		return fmt.Errorf("%w: the node has no Docker volume %s; make it with docker volume create", ErrUnfit, name)
	}
	return err
}

func (container Container) environment() ([]string, error) {
	// CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
	visible := "void"
	if len(container.GPUs) > 0 {
		visible = strings.Join(container.GPUs, ",")
	}
	entries := map[string]string{}
	// The second has Docker's init pass signals to the whole process group.
	for _, entry := range slices.Concat(container.Env, []string{"NVIDIA_VISIBLE_DEVICES=" + visible, "TINI_KILL_PROCESS_GROUP=1"}) {
		name, _, _ := strings.Cut(entry, "=")
		entries[name] = entry
		if !utf8.ValidString(entry) || strings.Contains(entry, "\x00") {
			return nil, fmt.Errorf("%w: the value of %s is not text, and Docker takes nothing else; encode it, as with base64", ErrUnfit, name)
		}
	}
	return slices.Sorted(maps.Values(entries)), nil
}

func (container Container) hostConfig() object {
	const (
		periodMicros = 100_000
		// The kernel's bounds.
		leastQuotaMicros, leastShares, mostShares = 1000, 2, 262144
	)
	config := object{
		// Ranks meet at their nodes' addresses, on ports that they partly choose as they go.
		"NetworkMode": "host",
		// As process 1, the command would be spared SIGTERM and be left with orphans.
		"Init":      true,
		"ShmSize":   container.SHMBytes,
		"Memory":    container.MemoryBytes,
		"CpuShares": min(max(container.CPUMilli*1024/1000, leastShares), mostShares),
		// The keeper reads this back by line after the daemon's restart, so it must be whole.
		"LogConfig": object{"Type": "json-file", "Config": object{"max-size": strconv.FormatInt(cmp.Or(container.LogBytes, int64(events.TB)), 10), "max-file": "1", "compress": "false", "mode": "blocking"}},
	}
	if container.Unprivileged {
		config["SecurityOpt"] = []string{"no-new-privileges"}
	}
	var groups []string
	for _, group := range container.Groups {
		groups = append(groups, strconv.FormatUint(uint64(group), 10))
	}
	config["GroupAdd"] = groups
	if container.MemoryBytes > 0 {
		config["MemorySwap"] = container.MemoryBytes
	}
	if container.LimitCPU && container.CPUMilli > 0 {
		// Unlike NanoCpus, a quota may exceed the host's cores, as on a simulated node.
		config["CpuPeriod"], config["CpuQuota"] = periodMicros, max(container.CPUMilli*periodMicros/1000, leastQuotaMicros)
	}
	if len(container.GPUs) > 0 {
		config["DeviceRequests"] = []object{{"DeviceIDs": container.GPUs, "Capabilities": [][]string{{"gpu"}}}}
	}
	if container.RDMA != "" {
		config["Devices"] = []object{{"PathOnHost": container.RDMA, "PathInContainer": "/dev/infiniband", "CgroupPermissions": "rw"}}
		config["CapAdd"] = []string{"IPC_LOCK"}
	}
	var limits []object
	if container.UnlimitedMemlock {
		limits = append(limits, object{"Name": "memlock", "Soft": -1, "Hard": -1})
	}
	if container.OpenFiles > 0 {
		limits = append(limits, object{"Name": "nofile", "Soft": container.OpenFiles, "Hard": container.OpenFiles})
	}
	config["Ulimits"] = limits
	var mounts []object
	for _, mount := range container.Mounts {
		kind := "bind"
		if mount.Volume != "" {
			kind = "volume"
		}
		// Unlike Binds, these take any character, and never create a path that is missing.
		mounts = append(mounts, object{"Type": kind, "Source": mount.Path + mount.Volume, "Target": mount.Target, "ReadOnly": mount.ReadOnly})
	}
	config["Mounts"] = mounts
	return config
}

func onContainer(method, name, verb string, query url.Values) request {
	return request{method: method, path: "/containers/" + name + verb, query: query}
}

// Remove kills a container, if it exists, and removes it with its unnamed volumes.
func (c *Client) Remove(ctx context.Context, name string) error {
	if err := c.call(ctx, onContainer(http.MethodDelete, name, "", url.Values{"force": {"1"}, "v": {"1"}}), nil); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	return nil
}

// RunToEnd starts a container and waits until it has exited.
func (c *Client) RunToEnd(ctx context.Context, name string) error {
	if err := c.call(ctx, onContainer(http.MethodPost, name, "/start", nil), nil); err != nil {
		return err
	}
	return c.call(ctx, onContainer(http.MethodPost, name, "/wait", nil), nil)
}

// Labelled returns the names of the containers with a label, running or not.
func (c *Client) Labelled(ctx context.Context, key, value string) (names []string, err error) {
	var found []struct{ Names []string }
	err = c.call(ctx, request{method: http.MethodGet, path: "/containers/json", query: url.Values{"all": {"1"}, "filters": {filter("label", key+"="+value)}}}, &found)
	for _, container := range found {
		if len(container.Names) > 0 {
			names = append(names, strings.TrimPrefix(container.Names[0], "/"))
		}
	}
	return names, err
}
