package jobspec

import (
	"regexp"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

const (
	maxPorts         = 16
	maxTerminalCells = 65535
)

var (
	portName     = regexp.MustCompile(`^[a-z][a-z0-9_]{0,31}$`)
	terminalType = regexp.MustCompile(`^[[:graph:]]{0,64}$`)
)

func checkPorts(ps *document.Problems, ports []string) {
	if len(ports) > maxPorts {
		ps.Add("ports", "there are %d, and the most is %d", len(ports), maxPorts)
		return
	}
	for i, port := range ports {
		if _, isNumber := events.PortNumber(port); !isNumber && !portName.MatchString(port) {
			ps.Add(document.Element("ports", i),
				"%.40q is neither a number from 1 to 65535, nor a name of a-z, 0-9 and _ like web", port)
		} else if slices.Index(ports, port) < i {
			ps.Add(document.Element("ports", i), "%s is there twice", port)
		}
	}
}

func checkInput(ps *document.Problems, job *events.JobSpec) {
	if job.TakesInput() && job.IsArray() {
		ps.Add("stdin", "an array's members take no standard input; remove stdin and terminal")
	}
	if job.Terminal == nil {
		return
	}
	CheckRange(ps, "terminal.columns", job.Terminal.Columns, 1, maxTerminalCells)
	CheckRange(ps, "terminal.rows", job.Terminal.Rows, 1, maxTerminalCells)
	if !terminalType.MatchString(job.Terminal.Type) {
		ps.Add("terminal.type", "%.80q is not a value of TERM, like xterm-256color", job.Terminal.Type)
	}
}
