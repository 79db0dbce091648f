package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pkg/events"
)

// machines is one of sinfo's lines: nodes that are alike in every field that it does not sum up.
type machines []machine

// summed are the fields that do not tell lines apart.
const summed = "D N F A C"

func infoFields() []field[machines] {
	each := func(value func(machine) string) func(machines) string {
		return func(all machines) string { return value(all[0]) }
	}
	// usage counts what is allocated, idle and out of service, and all of it.
	usage := func(of func(machine) (used, all int), parts int) func(machines) string {
		return func(line machines) string {
			var sums [4]int
			for _, m := range line {
				used, all := of(m)
				sums[0], sums[3] = sums[0]+used, sums[3]+all
				if m.isInService() {
					sums[1] += all - used
				} else {
					sums[2] += all - used
				}
			}
			return strings.ReplaceAll(strings.Trim(fmt.Sprint(sums[:parts]), "[]"), " ", "/")
		}
	}
	wholeNode := func(m machine) (int, int) { return min(1, m.Tasks), 1 }
	return []field[machines]{
		{"P partition", "PARTITION", each(func(m machine) string {
			return m.partition + map[string]string{defaultPartition: "*"}[m.partition]
		})},
		{"R partitionname", "PARTITION", each(func(m machine) string { return m.partition })},
		{"a available", "AVAIL", constant[machines]("up")},
		{"l time L defaulttime", "TIMELIMIT", each(func(m machine) string {
			if m.limit == 0 {
				return "infinite"
			}
			return formatShortClock(time.Duration(m.limit))
		})},
		{"D nodes", "NODES", func(line machines) string { return fmt.Sprint(len(line)) }},
		{"N nodelist", "NODELIST", func(line machines) string {
			var names []string
			for _, m := range line {
				names = append(names, m.Name)
			}
			return compressHosts(names)
		}},
		{"F nodeaiot", "NODES(A/I/O/T)", usage(wholeNode, 4)},
		{"A nodeai", "NODES(A/I)", usage(wholeNode, 2)},
		{"C cpusstate", "CPUS(A/I/O/T)", usage(func(m machine) (int, int) { return m.usedCores(), m.cores() }, 4)},
		{"T statelong", "STATE", each(func(m machine) string { long, _ := m.state(); return long })},
		{"t statecompact", "STATE", each(func(m machine) string { _, short := m.state(); return short })},
		{"n nodehost", "HOSTNAMES", each(func(m machine) string { return m.Name })},
		{"o nodeaddr", "NODE_ADDR", each(func(m machine) string { return m.Address })},
		{"c cpus", "CPUS", each(func(m machine) string { return fmt.Sprint(m.cores()) })},
		{"m memory", "MEMORY", each(func(m machine) string { return megabytes(m.MemoryBytes) })},
		{"allocmem", "ALLOCMEM", each(func(m machine) string { return megabytes(m.Booked.MemoryBytes) })},
		{"d disk", "TMP_DISK", each(func(m machine) string { return megabytes(m.DiskBytes) })},
		{"G gres", "GRES", each(func(m machine) string { return m.gres(false) })},
		{"gresused", "GRES_USED", each(func(m machine) string { return m.gres(true) })},
		{"f features", "AVAIL_FEATURES", each(machine.features)},
		{"b features_act", "ACTIVE_FEATURES", each(machine.features)},
		{"E reason", "REASON", each(machine.reason)},
	}
}

func (c *command) sinfo(ctx context.Context, args []string) error {
	o, args, err := c.parse(tableOf(
		honour(`all,a dead,d exact,e format,o= Format,O= hide list-reasons,R local long,l Node,N nodes,n= noheader,h
			partition,p= responding,r sort,S= states,t= summarize,s`),
		refuse("berth reserve list shows them", "reservation,T"),
		refuse("use watch, or berth nodes --json", "iterate,i= json yaml clusters,M="),
	), args)
	if err != nil {
		return err
	} else if len(args) > 0 {
		return fmt.Errorf("%.40q belongs to no option", args[0])
	}
	named := valueOf(o, "nodes", expandHosts)
	all, err := c.listMachines(ctx, events.NodesQuery{Brief: true})
	if err = cmp.Or(o.err(), err); err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(m machine) bool { return !isWanted(o, named, m) })
	columns, err := chooseColumns(o, infoFields(), cmp.Or(c.getenv("SINFO_FORMAT"), usualInfo(o, all)))
	if err != nil {
		return err
	}
	lines := groupMachines(all, columns, o.has("Node"))
	order := o.text("sort")
	if order == "" && o.has("Node") {
		order = "N"
	}
	if err := cmp.Or(sortRows(infoFields(), lines, order), c.printDate(o)); err != nil {
		return err
	}
	return printRows(c.Out, columns, lines, !o.has("noheader"))
}

func isWanted(o *options, named []string, m machine) bool {
	long, short := m.state()
	isState := func(typed string) bool {
		typed = strings.ToLower(typed)
		return typed == "all" || strings.HasPrefix(long, typed) || strings.HasPrefix(short, typed)
	}
	return (named == nil || slices.Contains(named, m.Name)) &&
		(!o.has("partition") || slices.Contains(o.list("partition"), m.partition)) &&
		(!o.has("states") || slices.ContainsFunc(o.list("states"), isState)) &&
		(!o.has("dead") || m.State != events.Ready) && (!o.has("responding") || m.State == events.Ready) &&
		(!o.has("list-reasons") || !m.isInService())
}

func usualInfo(o *options, all []machine) string {
	node, partition := len("NODELIST "), len("PARTITION")
	for _, m := range all {
		node, partition = max(node, len(m.Name)), max(partition, len(m.partition))
	}
	format := "%#P %.5a %.10l %.6D %.6t %N"
	switch {
	case o.has("list-reasons"):
		format = "%20E %N"
	case o.has("summarize"):
		format = "%#P %.5a %.10l %.16F %N"
	case o.has("Node") && o.has("long"):
		format = "%#N %.6D %.9P %.11T %.4c %.6m %.8d %20G %20E"
	case o.has("Node"):
		format = "%#N %.6D %.#P %6t"
	case o.has("long"):
		format = "%#P %.5a %.10l %.6D %.11T %N"
	}
	return strings.NewReplacer("#P", fmt.Sprint(partition, "P"), "#N", fmt.Sprint(node, "N")).Replace(format)
}

func groupMachines(all []machine, columns []column[machines], byNode bool) (lines []machines) {
	lineOf, listed := map[string]int{}, map[[2]string]bool{}
	columns = slices.DeleteFunc(slices.Clone(columns), func(c column[machines]) bool {
		letter, _, _ := strings.Cut(c.names, " ")
		return slices.Contains(strings.Fields(summed), letter)
	})
	for _, m := range all {
		key := ""
		if byNode {
			key = m.Name + "\n" + m.partition
		}
		for _, c := range columns {
			key += "\n" + c.value(machines{m})
		}
		if _, known := lineOf[key]; !known {
			lineOf[key] = len(lines)
			lines = append(lines, nil)
		}
		if once := [2]string{key, m.Name}; !listed[once] {
			listed[once] = true
			lines[lineOf[key]] = append(lines[lineOf[key]], m)
		}
	}
	return lines
}
