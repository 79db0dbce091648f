package slurm

import (
	"fmt"
	"regexp"
	"strings"
)

// mostHosts is far above the size of a gang.
const mostHosts = 1 << 16

var (
	hostPattern  = regexp.MustCompile(`(?:[^\s,\[\]]|\[[^\[\]]*\])+`)
	rangePattern = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9}))?$`)
)

// expandHosts reads a list like gpu[01-03,7],login.
func expandHosts(list string) (hosts []string, err error) {
	valid := len(list) <= 1<<20 && !strings.ContainsAny(hostPattern.ReplaceAllString(list, ""), "[]")
	for _, item := range hostPattern.FindAllString(list, -1) {
		if valid = valid && len(item) <= 1<<14; valid {
			hosts, valid = appendHosts(hosts, item)
		}
	}
	if !valid {
		return nil, fmt.Errorf("%.60q is not a list of up to %d nodes, like gpu[01-04],login", list, mostHosts)
	}
	return hosts, nil
}

func appendHosts(hosts []string, item string) (_ []string, valid bool) {
	stem, rest, found := strings.Cut(item, "[")
	if !found {
		return append(hosts, item), len(hosts) < mostHosts && len(item) < 256
	}
	ranges, rest, _ := strings.Cut(rest, "]")
	for part := range strings.SplitSeq(ranges, ",") {
		match := rangePattern.FindStringSubmatch(part)
		if match == nil || (match[2] != "" && atoi(match[2]) < atoi(match[1])) {
			return nil, false
		}
		for number := atoi(match[1]); number <= max(atoi(match[1]), atoi(match[2])); number++ {
			hosts, valid = appendHosts(hosts, fmt.Sprintf("%s%0*d%s", stem, len(match[1]), number, rest))
			if !valid {
				return nil, false
			}
		}
	}
	return hosts, true
}

// compressHosts reverses expandHosts, and keeps the order.
func compressHosts(hosts []string) string {
	var items []string
	for len(hosts) > 0 {
		stem, _ := splitHost(hosts[0])
		var ranges []string
		taken := 0
		for taken < len(hosts) {
			same, first := splitHost(hosts[taken])
			if same != stem || first == "" {
				break
			}
			length := 1
			next := func() string { return fmt.Sprintf("%0*d", len(first), atoi(first)+length) }
			for taken+length < len(hosts) && hosts[taken+length] == stem+next() && len(next()) <= 9 {
				length++
			}
			if taken += length; length > 1 {
				first += "-" + hosts[taken-1][len(stem):]
			}
			ranges = append(ranges, first)
		}
		if taken > 1 {
			items = append(items, stem+"["+strings.Join(ranges, ",")+"]")
		} else {
			items = append(items, hosts[0])
		}
		hosts = hosts[max(1, taken):]
	}
	return strings.Join(items, ",")
}

// splitHost parts a name into its stem and up to nine last digits.
func splitHost(name string) (stem, digits string) {
	at := max(len(strings.TrimRight(name, "0123456789")), len(name)-9)
	return name[:at], name[at:]
}
