package agent

import (
	"net"
	"os"
	"slices"
	"strings"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/support/ulimit"
)

// isValidHere reports whether a variable of the job's caller is true of this host and of the task's account.
func isValidHere(t *task, entry string) bool {
	name, value, _ := strings.Cut(entry, "=")
	switch name {
	case ulimit.Variable:
		return false
	case "USER", "LOGNAME":
		return t.account == nil
	case "HOME", "XDG_RUNTIME_DIR":
		return t.account == nil && exists(value)
	case "TMPDIR", "TMP", "TEMP", "SSH_AUTH_SOCK":
		return t.account.CanWrite(value)
	case "XAUTHORITY", "NCCL_TOPO_FILE", "CUDA_MPS_PIPE_DIRECTORY":
		return exists(value)
	case "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME":
		return namesInterface(value)
	}
	return true
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// namesInterface reads NCCL's list: prefixes, or after = whole names, or after ^ those to leave out.
func namesInterface(list string) bool {
	interfaces, err := net.Interfaces()
	if err != nil || strings.HasPrefix(list, "^") {
		return true
	}
	list, whole := strings.CutPrefix(list, "=")
	return slices.ContainsFunc(interfaces, func(own net.Interface) bool {
		return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool {
			return own.Name == name || (!whole && strings.HasPrefix(own.Name, name))
		})
	})
}

// callersLimits is empty for a job that came with none.
func callersLimits(how *wire.Launch) (limits string) {
	for _, entry := range how.Env[:min(how.Inherited, len(how.Env))] {
		if value, found := strings.CutPrefix(string(entry), ulimit.Variable+"="); found {
			limits = value
		}
	}
	return limits
}
