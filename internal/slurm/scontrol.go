package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/events"
)

var errScontrolUsage = errors.New("berth's scontrol has show hostnames, show hostlist, show job, show node, hold, " +
	"release, requeue, requeuehold, and update JobId=ID TimeLimit=TIME")

func (c *command) scontrol(ctx context.Context, args []string) error {
	o, args, err := c.parse(tableOf(honour("all,a details,d oneliner,o quiet,Q")), args)
	if err != nil {
		return err
	} else if len(args) < 2 {
		return errScontrolUsage
	}
	verb, args := strings.ToLower(args[0]), args[1:]
	if verb == "update" {
		return c.updateJob(ctx, args)
	} else if verb != "show" {
		return c.controlJobs(ctx, verb, args)
	}
	what, name, _ := strings.Cut(args[0], "=")
	names := strings.Trim(name+","+strings.Join(args[1:], ","), ",")
	switch strings.TrimSuffix(strings.ToLower(what), "s") {
	case "hostname":
		return c.showHosts(cmp.Or(names, c.getenv("SLURM_JOB_NODELIST")), func(hosts []string) string {
			return strings.Join(hosts, "\n")
		})
	case "hostlist":
		return c.showHosts(names, compressHosts)
	case "hostlistsorted":
		return c.showHosts(names, func(hosts []string) string {
			return compressHosts(slices.SortedFunc(slices.Values(hosts), compareNaturally))
		})
	case "job", "jobid":
		return c.showJobs(ctx, o, names)
	case "node":
		return c.showNodes(ctx, o, names)
	}
	return fmt.Errorf("show %.40s: %w", what, errScontrolUsage)
}

func (c *command) showHosts(list string, format func([]string) string) error {
	hosts, err := expandHosts(list)
	if err != nil {
		return err
	} else if hosts == nil {
		return errors.New("the list of nodes is empty")
	}
	return c.println(format(hosts))
}

// printRecord takes lines of KEY=VALUE.
func (c *command) printRecord(o *options, lines ...string) error {
	for i := range lines {
		lines[i] = printable.Line(lines[i])
	}
	if o.has("oneliner") {
		return c.println(strings.Join(lines, " "))
	}
	return c.println(strings.Join(lines, "\n   ") + "\n")
}

func (c *command) showJobs(ctx context.Context, o *options, ids string) error {
	f, err := c.readFilter(ctx, o, []string{ids})
	if err != nil {
		return err
	}
	f.withEnded, f.variables = ids != "", allVariables
	jobs, err := c.listJobs(ctx, f)
	if err == nil && len(jobs) == 0 {
		return c.println("No jobs in the system")
	}
	for i := 0; i < len(jobs) && err == nil; i++ {
		err = c.printRecord(o, describeJob(jobs[i])...)
	}
	return err
}

func describeJob(j job) []string {
	head := "JobId=" + j.number()
	if j.ArrayNumber > 0 {
		head += fmt.Sprintf(" ArrayJobId=%d ArrayTaskId=%s", j.ArrayNumber, j.index())
	}
	requeue := 0
	if j.Spec.Requeue == nil || *j.Spec.Requeue {
		requeue = 1
	}
	lines := []string{
		head + " JobName=" + j.Name,
		fmt.Sprintf("UserId=%s GroupId=%s BerthId=%s", j.User, j.Team, j.ID),
		fmt.Sprintf("Priority=%d Account=%s QOS=%s", priorityOf(j), j.account(), orNull(j.qos())),
		fmt.Sprintf("JobState=%s Reason=%s Dependency=%s", j.state(), j.reason(),
			variableOf("SLURM_JOB_DEPENDENCY")(j)),
		fmt.Sprintf("Requeue=%d Restarts=%d BatchFlag=1 ExitCode=%s", requeue, j.restarts(), j.exitCode()),
		fmt.Sprintf("RunTime=%s TimeLimit=%s", formatClock(j.elapsed()), j.limit(0, formatClock)),
		"SubmitTime=" + formatTime(&j.SubmittedAt, ""),
		fmt.Sprintf("StartTime=%s EndTime=%s", formatTime(j.StartedAt, "Unknown"),
			formatTime(j.end(), "Unknown")),
		"Partition=" + j.partition(),
		fmt.Sprintf("ReqNodeList=%s ExcNodeList=%s", orNull(compressHosts(j.Spec.NodeNames)),
			orNull(compressHosts(j.Spec.ExcludeNodes))),
		"NodeList=" + j.nodeList(),
		"BatchHost=" + j.firstNode(),
		fmt.Sprintf("NumNodes=%s NumCPUs=%s NumTasks=%s CPUs/Task=%s", j.nodes(), j.cpus(), j.tasks(),
			cmp.Or(j.Spec.Env["SLURM_CPUS_PER_TASK"], "1")),
		"TRES=" + j.tres(),
		"MinMemoryNode=" + j.memoryPerNode(),
		"Features=" + variableOf(constraintVariable)(j),
		"Command=" + variableOf(commandVariable)(j),
		"WorkDir=" + j.Spec.Workdir,
		"Comment=" + j.Spec.Env[commentVariable],
		"StdErr=" + j.file(errorVariable),
		"StdOut=" + j.file(outputVariable),
		"TresPerNode=" + strings.TrimPrefix(j.gres(), "N/A"),
	}
	return slices.DeleteFunc(lines, func(line string) bool {
		return line != "NodeList=" && strings.Index(line, "=") == len(line)-1
	})
}

func (c *command) showNodes(ctx context.Context, o *options, list string) error {
	names, err := expandHosts(list)
	if err != nil {
		return err
	}
	all, err := c.listMachines(ctx, events.NodesQuery{Names: names})
	byName := map[string]machines{}
	for _, m := range all {
		if byName[m.Name] = append(byName[m.Name], m); list == "" && len(byName[m.Name]) == 1 {
			names = append(names, m.Name)
		}
	}
	for i := 0; i < len(names) && err == nil; i++ {
		if byName[names[i]] == nil {
			return fmt.Errorf("there is no node %s", names[i])
		}
		err = c.printRecord(o, describeNode(byName[names[i]])...)
	}
	return err
}

// describeNode takes the node in each of its partitions.
func describeNode(in machines) []string {
	var partitions []string
	for _, m := range in {
		partitions = append(partitions, m.partition)
	}
	m := in[0]
	long, _ := m.state()
	flagged := map[string]string{"drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN", "down*": "DOWN+NOT_RESPONDING"}
	state := cmp.Or(flagged[long], strings.ToUpper(long))
	lines := []string{
		"NodeName=" + m.Name,
		fmt.Sprintf("CPUAlloc=%d CPUEfctv=%d CPUTot=%[2]d", m.usedCores(), m.cores()),
		"AvailableFeatures=" + m.features(),
		"ActiveFeatures=" + m.features(),
		"Gres=" + m.gres(false),
		"GresUsed=" + m.gres(true),
		fmt.Sprintf("NodeAddr=%s NodeHostName=%s", m.Address, m.Name),
		fmt.Sprintf("RealMemory=%s AllocMem=%s", megabytes(m.MemoryBytes), megabytes(m.Booked.MemoryBytes)),
		fmt.Sprintf("State=%s TmpDisk=%s", state, megabytes(m.DiskBytes)),
		"Partitions=" + strings.Join(partitions, ","),
	}
	if !m.isInService() {
		lines = append(lines, "Reason="+m.reason())
	}
	return lines
}

func (c *command) controlJobs(ctx context.Context, verb string, ids []string) error {
	if !slices.Contains([]string{"hold", "uhold", "release", "requeue", "requeuehold"}, verb) {
		return fmt.Errorf("%.40s: %w", verb, errScontrolUsage)
	}
	jobs, err := c.selectJobs(ctx, ids)
	if err == nil && strings.HasSuffix(verb, "hold") {
		err = inSlurmsWords(c.client.Pause(ctx, jobs))
	}
	if err == nil && verb == "release" {
		err = inSlurmsWords(c.client.Resume(ctx, jobs))
	} else if err == nil && strings.HasPrefix(verb, "requeue") {
		applied, failure := c.client.Requeue(ctx, jobs)
		if err = inSlurmsWords(applied, failure); err == nil && applied.Changed == 0 {
			err = errors.New("only a job that runs can be requeued; berth rerun repeats one that has ended")
		}
	}
	return err
}

func (c *command) selectJobs(ctx context.Context, ids []string) (events.Selector, error) {
	f, err := c.readFilter(ctx, &options{}, ids)
	if err == nil && f.references == nil {
		err = errors.New("no job is named")
	} else if err == nil {
		_, err = c.connect()
	}
	return events.Selector{Jobs: f.references}, err
}

func inSlurmsWords(_ *events.RequestApplied, err error) error {
	if isNotFound(err) {
		return errNoSuchJob
	}
	return err
}

func (c *command) updateJob(ctx context.Context, args []string) error {
	var id, limit string
	for _, arg := range args {
		switch key, value, _ := strings.Cut(strings.ToLower(arg), "="); key {
		case "job", "jobid":
			id = value
		case "timelimit":
			limit = value
		case "timelimit+", "timelimit-":
			limit = key[len(key)-1:] + value
		default:
			return fmt.Errorf("update %.40s: %w", key, errScontrolUsage)
		}
	}
	jobs, err := c.selectJobs(ctx, []string{id})
	if err != nil {
		return err
	}
	length, err := parseLimit(strings.TrimLeft(limit, "+-"))
	if err == nil && strings.ContainsAny(limit[:1], "+-") {
		var current events.Job
		current, err = c.client.Job(ctx, jobs.Jobs[0])
		if limit[0] == '-' {
			length = -length
		}
		length += time.Duration(current.Spec.Time)
		if err == nil && (current.Spec.Time == 0 || length <= 0 || len(jobs.Jobs) > 1) {
			err = errors.New("a time limit can be changed by an amount only for one job, which has one and keeps one")
		}
	}
	if err != nil {
		return err
	}
	return inSlurmsWords(c.client.UpdateAll(ctx, jobs, new(events.Duration(length)), nil))
}
