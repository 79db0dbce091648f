package admission

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// checkNodeNames holds node_names and exclude_nodes against each other and the fleet. It returns problems and warnings.
func checkNodeNames(st *state.State, job events.JobSpec) (document.Problems, []string) {
	var problems document.Problems
	named := slices.Sorted(slices.Values(job.NodeNames))
	for i, name := range job.ExcludeNodes {
		if _, inBoth := slices.BinarySearch(named, name); inBoth {
			problems.Add(fmt.Sprintf("exclude_nodes[%d]", i), "%s is also in node_names; keep one", name)
		}
	}
	// A slip here would let the job run on the node to be avoided, but that node may also have been removed.
	doubts := unknownNodes(st, "exclude_nodes", job.ExcludeNodes)
	if unknown := unknownNodes(st, "node_names", job.NodeNames); job.WaitForCapacity {
		doubts = append(unknown, doubts...)
	} else {
		problems = append(problems, unknown...)
	}
	var warnings []string
	for _, doubt := range doubts {
		warnings = append(warnings, doubt.String())
	}
	return problems, warnings
}

// maxUnknownNodes is how many are told one by one, since each suggestion looks at every name in the fleet.
const maxUnknownNodes = 3

// unknownNodes finds the names that neither a node nor an offer has.
func unknownNodes(st *state.State, key string, names []string) (problems document.Problems) {
	exists := func(site *state.Site) bool { return site != nil && !site.Removed }
	unknown := 0
	for i, name := range names {
		if exists(st.Node(name)) || exists(st.SiteOf(events.Task{Offer: name})) {
			continue
		}
		unknown++
		if unknown > maxUnknownNodes {
			continue
		}
		advice := "berth nodes lists them"
		if nearest := document.Nearest(name, state.NamesOf(st.Sites())); nearest != "" {
			advice = "did you mean " + nearest + "?"
		}
		problems.Add(fmt.Sprintf("%s[%d]", key, i), "there is no node %s; %s", name, advice)
	}
	if unknown > maxUnknownNodes {
		problems.Add(key, "no node has %d more of these names; berth nodes lists them", unknown-maxUnknownNodes)
	}
	return problems
}
