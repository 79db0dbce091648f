package jobspec

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

var logFilePattern = regexp.MustCompile(`(?s)%.?`)

func checkLogFile(ps *document.Problems, job *events.JobSpec) {
	if job.LogFile == "" {
		return
	}
	const field = "log_file"
	CheckArgument(ps, field, job.LogFile)
	switch {
	case strings.HasPrefix(job.LogFile, "~"), strings.HasPrefix(job.LogFile, "$"):
		ps.Add(field, "%q begins with what only a shell can read; give the full path", job.LogFile)
	case strings.HasSuffix(job.LogFile, "/"):
		ps.Add(field, "%q is a folder; add a file's name, like %%j.out", job.LogFile)
	case HasImage(*job) && !path.IsAbs(job.LogFile):
		ps.Add(field, "the file is written on the host, outside the container; give a path that starts with /")
	}
	for _, pattern := range logFilePattern.FindAllString(job.LogFile, -1) {
		if !slices.Contains([]string{"%j", "%x", "%a", "%n", "%%"}, pattern) {
			ps.Add(field, "%q is not known; write %%j, %%x, %%a or %%n, or %%%% for the sign itself", pattern)
		} else if pattern == "%a" && job.Array == nil && len(job.Sweep) == 0 {
			ps.Add(field, "%%a is the index in an array, and the job is not one; remove it")
		}
	}
}

// ExpandLogFile fills in the patterns of a valid log_file. Each value stays within one element of the path.
func ExpandLogFile(logFile, id, name, index, node string) string {
	values := map[string]string{"%j": id, "%x": name, "%a": index, "%n": node, "%%": "%"}
	return logFilePattern.ReplaceAllStringFunc(logFile, func(pattern string) string {
		value := values[pattern]
		if strings.Trim(value, ".") == "" {
			return "_"
		}
		return strings.ReplaceAll(value, "/", "_")
	})
}
