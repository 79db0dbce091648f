package berthtest

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/cgroup"
	"github.com/berth/berth/internal/agent/supervisor"
)

// Leftovers returns the IDs of this home's task supervisors and of everything under them.
func (h *Home) Leftovers() []int {
	entries, _ := os.ReadDir("/proc") // where there is none, no task runs either
	children, found := map[int][]int{}, []int{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		parent, alive := parentOf(pid)
		if alive && h.supervises(pid) {
			found = append(found, pid)
		} else if alive {
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// TaskProcesses is Leftovers without the supervisors, of which a running agent keeps one.
func (h *Home) TaskProcesses() []int { return slices.DeleteFunc(h.Leftovers(), h.supervises) }

func (h *Home) supervises(pid int) bool {
	commandLine, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline") // it may have ended
	args := strings.Split(string(commandLine), "\x00")
	return len(args) > 2 && args[1] == supervisor.Command && strings.HasPrefix(args[2], h.root+"/")
}

// endLeftovers spares the supervisors, which adopt whatever a task forks meanwhile and
// then end by themselves.
func (h *Home) endLeftovers() {
	Await(h.t, "the tasks and their supervisors to end", func() bool {
		left := h.Leftovers()
		for _, pid := range left {
			signal := syscall.SIGKILL
			if h.supervises(pid) {
				signal = syscall.SIGCONT // its task may have stopped it
			}
			_ = syscall.Kill(pid, signal) // it may have ended
		}
		return len(left) == 0
	})
}

// removeTaskRemains clears what an agent that was killed has left outside the home.
func (h *Home) removeTaskRemains() {
	folders, _ := filepath.Glob(filepath.Join(h.Path, "agents", "*")) // the pattern is valid
	for _, folder := range folders {
		if identity, err := agent.ReadIdentity(folder); err == nil {
			_ = os.RemoveAll("/var/tmp/berth-cache-" + identity.ID) // it is in a temporary folder in any case
		}
	}
	links, _ := filepath.Glob("/var/tmp/berth-????????") // the pattern is valid
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, h.root+"/") {
			_ = os.Remove(link) // as above
		}
	}
	dirs, _ := filepath.Glob(filepath.Join(h.Path, "agents", "*", "tasks", "*")) // the pattern is valid
	for _, dir := range dirs {
		var record struct {
			Scratch string
			Cgroup  cgroup.Group
		}
		if _, err := supervisor.ReadLabel(dir, &record); err != nil {
			continue // a test has damaged it
		}
		if err := record.Cgroup.Remove(); err != nil {
			h.t.Error(err)
		}
		if strings.HasPrefix(record.Scratch, "/var/tmp/berth-") {
			_ = os.RemoveAll(record.Scratch) // it is in a temporary folder in any case
		}
	}
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	_, alive := parentOf(pid)
	return alive
}

func parentOf(pid int) (parent int, alive bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The state and the parent follow the name, which is in brackets and may hold anything.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) < 2 || fields[0] == "Z" || fields[0] == "X" {
		return 0, false
	}
	parent, err = strconv.Atoi(fields[1])
	return parent, err == nil
}
