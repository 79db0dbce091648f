package supervisor

import (
	"bytes"
	"os"
	"slices"
)

// markVariable is in every task's environment, with a value unique to the task.
const markVariable = "BERTH_TASK_MARK"

// survivors finds and kills the processes of a task whose supervisor has died.
// They now belong to init, so they are known by their mark, by their session, or
// by descent from a process that is. Killing a stranger would be worse than
// missing one, so a session number alone proves nothing: it may have been reused.
type survivors struct {
	task record
	// witnessed says that the supervisor died too recently for its pid to be reused.
	witnessed bool
	rebooted  bool
	// Proof lasts from round to round, although the process that gave it is dead.
	members     map[identity]bool
	sessions    map[int]bool
	cleanRounds int
}

func newSurvivors(task record, witnessed bool) *survivors {
	return &survivors{task: task, witnessed: witnessed, members: map[identity]bool{}, sessions: map[int]bool{}}
}

// kill makes one round, and says whether nothing is left.
func (r *survivors) kill() (done bool) {
	boot, err := bootID()
	if err != nil {
		return false
	}
	r.rebooted = boot != r.task.BootID
	if r.rebooted {
		return true
	}
	alive, err := r.find()
	killAll(alive, func(p process) bool { return r.sessions[p.session] })
	if len(alive) > 0 || err != nil {
		r.cleanRounds = 0
		return false
	}
	// One scan can miss a process that is in the middle of a fork or an exec.
	r.cleanRounds++
	return r.cleanRounds >= 2
}

// find returns the task's living processes.
func (r *survivors) find() ([]process, error) {
	all, failure := listProcesses()
	// The kernel keeps a pid from reuse for as long as its session has a member.
	reused := slices.ContainsFunc(all, func(p process) bool {
		return p.pid == r.task.Session && p.startTicks != r.task.SinceTicks
	})
	self := os.Getpid()
	all = slices.DeleteFunc(all, func(p process) bool { return p.startTicks < r.task.SinceTicks || p.pid == self })

	for _, p := range all {
		if !r.members[p.identity] {
			marked, err := hasMark(p.pid, r.task.Mark)
			if err != nil {
				failure = err
			}
			r.members[p.identity] = marked
		}
		if p.session == r.task.Session && p.session != 0 && !reused &&
			(r.witnessed || r.members[p.identity] || p.group == r.task.Group) {
			r.sessions[p.session] = true
		}
	}
	tree := withDescendants(all, func(p process) bool { return r.members[p.identity] || r.sessions[p.session] })
	for _, p := range tree {
		r.members[p.identity] = true
		if p.pid == p.session {
			r.sessions[p.session] = true
		}
	}
	// A session that has emptied could come back as a stranger's.
	for session := range r.sessions {
		if failure == nil && !slices.ContainsFunc(tree, func(p process) bool { return p.session == session }) {
			delete(r.sessions, session)
		}
	}
	r.witnessed = r.witnessed && failure != nil
	return slices.DeleteFunc(tree, func(p process) bool { return p.dead }), failure
}

func hasMark(pid int, mark string) (bool, error) {
	environment, err := os.ReadFile(procPath(pid, "environ"))
	if isGoneOrHidden(err) {
		return false, nil
	}
	entry := []byte("\x00" + markVariable + "=" + mark + "\x00")
	return bytes.HasPrefix(environment, entry[1:]) || bytes.Contains(environment, entry), err
}
