package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/support/gcpace"
	"github.com/berth/berth/pkg/events"
)

// job is a job, a member of an array, or the members of one that wait.
type job struct{ *events.JobRow }

// states has Slurm's, with their codes. Those that berth never shows are there for filters.
var states = map[string]string{
	"PENDING": "PD", "CONFIGURING": "CF", "RUNNING": "R", "COMPLETING": "CG", "COMPLETED": "CD", "CANCELLED": "CA",
	"FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "PREEMPTED": "PR", "OUT_OF_MEMORY": "OOM",
	"SUSPENDED": "S", "BOOT_FAIL": "BF", "DEADLINE": "DL", "REQUEUED": "RQ", "RESIZING": "RS", "REVOKED": "RV",
}

func (j job) state() string {
	if j.State == events.Failed {
		return cmp.Or(map[events.Code]string{
			events.CodeTimeLimit: "TIMEOUT", events.CodeOutOfMemory: "OUT_OF_MEMORY", events.CodeNodeLost: "NODE_FAIL",
			events.CodePreempted: "PREEMPTED", events.CodeDependencyFailed: "CANCELLED",
		}[j.Reason], "FAILED")
	}
	return stateNames[j.State]
}

var stateNames = map[events.State]string{
	events.Queued: "PENDING", events.Staging: "CONFIGURING", events.Starting: "CONFIGURING", events.Running: "RUNNING",
	events.Stopping: "COMPLETING", events.Succeeded: "COMPLETED", events.Cancelled: "CANCELLED",
}

var reasons = map[events.Code]string{
	events.CodePaused: "JobHeldUser", events.CodeDependency: "Dependency", events.CodeNotBefore: "BeginTime",
	events.CodeBackoff: "BeginTime", events.CodeArrayLimit: "JobArrayTaskLimit", events.CodeInLine: "Priority",
	events.CodeQueued: "None", events.CodeNotOpen: "Reservation", events.CodeTaskFailed: "NonZeroExitCode",
	events.CodeStartFailed: "JobLaunchFailure", events.CodeImagePull: "JobLaunchFailure",
	events.CodeTimeLimit: "TimeLimit", events.CodeDependencyFailed: "DependencyNeverSatisfied",
}

func (j job) reason() string {
	switch j.State {
	case events.Queued:
		return cmp.Or(reasons[j.Reason], "Resources")
	case events.Failed:
		return cmp.Or(reasons[j.Reason], "None")
	}
	return "None"
}

// index is empty for a job that is in no array.
func (j job) index() string {
	switch {
	case j.ArrayNumber == 0:
		return ""
	case j.Counts == nil:
		return strconv.Itoa(j.Index)
	case j.Spec.Array.Limit > 0:
		return fmt.Sprintf("%s%%%d", cmp.Or(j.Indices.String(), j.Range), j.Spec.Array.Limit)
	}
	return cmp.Or(j.Indices.String(), j.Range)
}

func (j job) id() string {
	switch {
	case j.ArrayNumber == 0:
		return j.number()
	case j.Counts == nil:
		return fmt.Sprintf("%d_%s", j.ArrayNumber, j.index())
	}
	return fmt.Sprintf("%d_[%s]", j.ArrayNumber, j.index())
}

func (j job) number() string    { return strconv.FormatUint(j.Number, 10) }
func (j job) partition() string { return cmp.Or(j.Spec.Env["SLURM_JOB_PARTITION"], defaultPartition) }
func (j job) account() string   { return cmp.Or(j.Spec.Env["SLURM_JOB_ACCOUNT"], j.Team) }
func (j job) qos() string       { return j.Spec.Env["SLURM_JOB_QOS"] }

func (j job) restarts() int {
	if j.State == events.Queued {
		return j.Attempts
	}
	return max(0, j.Attempts-1)
}

func nodesOf(tasks []events.Task) (names []string) {
	for _, task := range tasks {
		names = append(names, task.Site())
	}
	return names
}

func (j job) nodeList() string { return compressHosts(j.Sites) }

func (j job) elapsed() time.Duration {
	if j.StartedAt == nil {
		return 0
	}
	return max(0, cmp.Or(j.EndedAt, new(time.Now())).Sub(*j.StartedAt))
}

// end is when the job has ended, or will have reached its time limit.
func (j job) end() *time.Time {
	if j.FinishedAt == nil && j.StartedAt != nil && j.Spec.Time > 0 {
		return new(j.StartedAt.Add(time.Duration(j.Spec.Time)))
	}
	return j.FinishedAt
}

// limit gives the time limit less what has been used.
func (j job) limit(used time.Duration, format func(time.Duration) string) string {
	if j.Spec.Time == 0 {
		return "UNLIMITED"
	}
	return format(max(0, time.Duration(j.Spec.Time)-used))
}

// exitCode is CODE:SIGNAL. berth cannot tell a signal from an exit with 128 more, so it gives the latter.
func (j job) exitCode() string {
	if j.ExitCode == nil && j.State == events.Failed {
		return "1:0"
	}
	return fmt.Sprintf("%d:0", *cmp.Or(j.ExitCode, new(0)))
}

// amounts is of a whole job.
type amounts struct {
	nodes, cpus, gpus int
	memory            events.Size
}

func (j job) amounts() (all amounts) {
	for _, pool := range j.Spec.Pools {
		gpus := 0
		if len(pool.Resources.GPU) > 0 {
			gpus = pool.Resources.GPU[0].Devices()
		}
		cores := divideUp(int(*cmp.Or(pool.Resources.CPU, new(events.Cores(1000*max(1, gpus))))), 1000)
		all.nodes += pool.Size()
		all.cpus += pool.Size() * cmp.Or(atoi(j.Spec.Env["SLURM_CPUS_ON_NODE"]), cores)
		all.gpus += pool.Size() * gpus
		all.memory += events.Size(pool.Size()) * pool.Resources.Memory
	}
	return all
}

func (j job) nodes() string { return strconv.Itoa(j.amounts().nodes) }
func (j job) cpus() string  { return strconv.Itoa(j.amounts().cpus) }
func (j job) tasks() string { return cmp.Or(j.Spec.Env["SLURM_NTASKS"], j.nodes()) }

func (j job) memoryPerNode() string {
	all := j.amounts()
	return formatSize(all.memory / events.Size(max(1, all.nodes)))
}

func (j job) gres() string {
	if all := j.amounts(); all.gpus > 0 {
		return fmt.Sprint("gres:gpu:", all.gpus/all.nodes)
	}
	return "N/A"
}

func (j job) tres() string {
	all := j.amounts()
	text := fmt.Sprint("cpu=", all.cpus)
	if all.gpus > 0 {
		text += fmt.Sprint(",gres/gpu=", all.gpus)
	}
	if all.memory > 0 {
		text += ",mem=" + formatSize(all.memory)
	}
	return fmt.Sprint(text, ",node=", all.nodes)
}

// file is the path of the job's standard output or error.
func (j job) file(variable string) string {
	pattern := cmp.Or(j.Spec.Env[variable], j.Spec.Env[outputVariable])
	if pattern == "" {
		return ""
	}
	variables := map[string]string{
		"SLURM_JOB_ID": j.number(), "SLURM_JOB_NAME": j.Name, "SLURM_JOB_USER": j.User, "SLURM_NODEID": "0",
		"SLURM_PROCID": "0", "SLURMD_NODENAME": cmp.Or(j.firstNode(), "%N"),
	}
	if j.ArrayNumber > 0 && j.Counts == nil {
		variables["SLURM_ARRAY_JOB_ID"], variables["SLURM_ARRAY_TASK_ID"] = fmt.Sprint(j.ArrayNumber), j.index()
	}
	if path := fileName(pattern, variables); filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(j.Spec.Workdir, fileName(pattern, variables))
}

func (j job) firstNode() string { return cmp.Or(j.Sites...) }

var unfinished = []events.State{events.Queued, events.Staging, events.Starting, events.Running, events.Stopping}

// filter selects jobs by the options that squeue, sacct and scancel share.
type filter struct {
	references   []string
	users        []string
	names, nodes []string
	// withEnded also takes jobs that have ended, and eachMember gives those that wait a row each.
	withEnded, eachMember bool
	// variables are those of the jobs' that the command reads, besides the partition. Each slows a long list.
	variables []string
	tests     []func(job) bool
}

// allVariables serves any field.
var allVariables = []string{
	"SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS", "SLURM_CPUS_ON_NODE", "SLURM_NTASKS", "SLURM_CPUS_PER_TASK",
	"SLURM_JOB_DEPENDENCY", commandVariable, commentVariable, constraintVariable, outputVariable, errorVariable,
}

func (c *command) readFilter(ctx context.Context, o *options, ids []string) (f filter, err error) {
	for _, id := range ids {
		for _, one := range hostPattern.FindAllString(id, -1) { // which leaves the commas in brackets alone
			reference, err := parseJobID(one)
			if err != nil {
				return f, err
			}
			f.references = append(f.references, reference)
		}
	}
	if f.users = o.list("user", "users"); o.has("me") {
		f.users = append(f.users, "")
	}
	for i, name := range f.users {
		// A login's name is not always the user's in berth.
		if name == "" || name == c.getenv("USER") {
			if f.users[i], err = c.user(ctx); err != nil {
				return f, err
			}
		}
	}
	among := func(values []string, value func(job) string) {
		if values != nil {
			f.tests = append(f.tests, func(j job) bool { return slices.Contains(values, value(j)) })
		}
	}
	among(f.users, func(j job) string { return j.User })
	f.names = o.list("name", "jobname")
	among(f.names, func(j job) string { return j.Name })
	among(o.list("partition"), job.partition)
	among(o.list("account", "accounts"), job.account)
	among(o.list("qos"), job.qos)
	if o.has("account", "accounts", "qos") {
		f.variables = []string{"SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS"}
	}
	among(o.list("reservation"), func(j job) string { return j.Spec.Reservation })
	wanted, err := parseStates(o.list("state", "states"))
	among(wanted, job.state)
	f.withEnded = slices.ContainsFunc(wanted, func(state string) bool {
		return !slices.Contains([]string{"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}, state)
	})
	if f.nodes = valueOf(o, "nodelist", expandHosts); f.nodes != nil {
		f.tests = append(f.tests, func(j job) bool {
			return slices.ContainsFunc(j.Sites, func(site string) bool { return slices.Contains(f.nodes, site) })
		})
	}
	return f, cmp.Or(err, o.err())
}

func parseStates(typed []string) (names []string, _ error) {
	for _, text := range typed {
		before := len(names)
		for name, code := range states {
			if strings.EqualFold(text, name) || strings.EqualFold(text, code) || strings.EqualFold(text, "all") {
				names = append(names, name)
			}
		}
		if len(names) == before {
			return nil, fmt.Errorf("%.40q is not a job's state, like PENDING or R", text)
		}
	}
	return names, nil
}

// errNoSuchJob has Slurm's words, which programs look for.
var errNoSuchJob = errors.New("Invalid job id specified") //nolint:staticcheck // see above

func isNotFound(err error) bool {
	refusal, ok := errors.AsType[*events.Refusal](err)
	return ok && refusal.Reason.Code == events.CodeNotFound
}

// listJobs passes over unknown IDs, and gives errNoSuchJob if all are.
func (c *command) listJobs(ctx context.Context, f filter) (jobs []job, _ error) {
	if _, err := c.connect(); err != nil {
		return nil, err
	}
	gcpace.Start(c.getenv, 256<<20) // all that is read stays until the command ends
	q := events.JobTableQuery{Env: append([]string{"SLURM_JOB_PARTITION"}, f.variables...)}
	q.Jobs, q.All, q.Arrays = f.references, f.withEnded, !f.eachMember
	if !f.withEnded {
		q.States = unfinished
	}
	if len(f.users) == 1 {
		q.User = f.users[0]
	}
	if len(f.names) == 1 && f.references == nil { // a query would take the jobs of either
		q.Name = f.names[0]
	}
	if len(f.nodes) == 1 && f.references == nil {
		q.Node = f.nodes[0]
	}
	jobs, err := c.queryJobs(ctx, q)
	if isNotFound(err) && q.Node != "" { // to Slurm's commands, an unknown node is no error
		q.Node = ""
		jobs, err = c.queryJobs(ctx, q)
	}
	for i := 0; isNotFound(err) && len(f.references) > 1 && i < len(f.references); i++ {
		q.Jobs = f.references[i : i+1]
		found, failure := c.queryJobs(ctx, q)
		if failure != nil && !isNotFound(failure) {
			return nil, failure
		}
		jobs = append(jobs, found...)
	}
	if isNotFound(err) && jobs == nil {
		return nil, errNoSuchJob
	} else if err != nil && !isNotFound(err) {
		return nil, err
	}
	return slices.DeleteFunc(jobs, func(j job) bool {
		return slices.ContainsFunc(f.tests, func(passes func(job) bool) bool { return !passes(j) })
	}), nil
}

// queryJobs keeps an array's members together only while they wait.
func (c *command) queryJobs(ctx context.Context, q events.JobTableQuery) (jobs []job, err error) {
	var split []string
	add := func(listed *events.JobRow) {
		if listed.Counts == nil || (listed.ArrayNumber > 0 && listed.Counts[events.Queued] == listed.Size()) {
			jobs = append(jobs, job{listed})
		} else {
			split = append(split, listed.Reference())
		}
	}
	of := func(references []string, states []events.State) events.JobTableQuery {
		return events.JobTableQuery{JobsQuery: events.JobsQuery{Jobs: references, States: states}, Env: q.Env}
	}
	if err = c.client.EachJobRow(ctx, q, add); err != nil || split == nil {
		return jobs, err
	}
	// A member that starts between these two is in both answers, and so is never missed.
	others := of(split, q.States)
	if others.States == nil {
		others.States = events.States()
	}
	others.States = others.States[1:] // all but Queued
	q.Jobs, q.Name, q.States = split, "", []events.State{events.Queued}
	split = nil
	if err = c.client.EachJobRow(ctx, q, add); err == nil && split != nil { // arrays of separate jobs
		err = c.client.EachJobRow(ctx, of(split, nil), add)
	}
	if err == nil {
		err = c.client.EachJobRow(ctx, others, add)
	}
	return jobs, err
}
