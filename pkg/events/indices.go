package events

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// MaxArraySize is the most members that an array can have.
const MaxArraySize = 1_000_000

// Indices is a set of an array's indices, as ranges that are sorted and do not touch. As text it is
// like 0-99, 1,4,7 or 0-20:5. Only Add and Remove change a set; the other methods return new ones.
type Indices []IndexRange

// IndexRange is the indices from First to Last, both included.
type IndexRange struct{ First, Last int32 }

func (r IndexRange) size() int { return int(r.Last) - int(r.First) + 1 }

// IndicesFrom returns the indices from first to last.
func IndicesFrom(first, last int) Indices { return Indices{{int32(first), int32(last)}} }

// ParseIndices reads indices and ranges with commas between them. A range may end in :STEP.
func ParseIndices(text string) (Indices, error) {
	var ranges Indices
	total := 0
	for part := range strings.SplitSeq(text, ",") {
		first, last, step, ok := parseRange(part)
		switch {
		case !ok:
			return nil, fmt.Errorf("%.60q cannot be read; write indices like 0-99, 1,4,7 or 0-20:5", text)
		case last < first:
			return nil, fmt.Errorf("the range %s runs backwards; write %d-%d", strings.TrimSpace(part), last, first)
		}
		total += (last-first)/step + 1
		if total > MaxArraySize {
			return nil, fmt.Errorf("%.60q has more than %d indices, which is the most in one array; split it", text,
				MaxArraySize)
		}
		if step == 1 {
			ranges = append(ranges, IndexRange{int32(first), int32(last)})
			continue
		}
		for index := first; index <= last; index += step {
			ranges = append(ranges, IndexRange{int32(index), int32(index)})
		}
	}
	slices.SortFunc(ranges, func(a, b IndexRange) int { return cmp.Compare(a.First, b.First) })
	set := ranges[:0]
	for _, next := range ranges {
		if len(set) > 0 && next.First <= set[len(set)-1].Last {
			return nil, fmt.Errorf("%.60q has the index %d twice", text, next.First)
		}
		set = set.appended(next)
	}
	return slices.Clip(set), nil
}

func parseRange(text string) (first, last, step int, ok bool) {
	ok = true
	number := func(digits string) int {
		value, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 31)
		ok = ok && err == nil
		return int(value)
	}
	text, stepText, stepped := strings.Cut(text, ":")
	firstText, lastText, isRange := strings.Cut(text, "-")
	first = number(firstText)
	last, step = first, 1
	if isRange {
		last = number(lastText)
	}
	if stepped {
		step = number(stepText)
	}
	return first, last, step, ok && step > 0 && (isRange || !stepped)
}

// appended adds a range that starts no earlier than the last one does.
func (s Indices) appended(next IndexRange) Indices {
	end := len(s) - 1
	if end < 0 || int(next.First) > int(s[end].Last)+1 {
		return append(s, next)
	}
	s[end].Last = max(s[end].Last, next.Last)
	return s
}

// String gives the text that ParseIndices reads.
func (s Indices) String() string {
	const leastStepped = 4
	var parts []string
	for len(s) > 0 {
		count := s.evenlySpaced()
		switch {
		case count >= leastStepped:
			parts = append(parts, fmt.Sprintf("%d-%d:%d", s[0].First, s[count-1].First, s[1].First-s[0].First))
			s = s[count:]
		case s[0].size() > 1:
			parts = append(parts, fmt.Sprintf("%d-%d", s[0].First, s[0].Last))
			s = s[1:]
		default:
			parts = append(parts, strconv.Itoa(int(s[0].First)))
			s = s[1:]
		}
	}
	return strings.Join(parts, ",")
}

// evenlySpaced counts the lone indices at the start that are one step apart.
func (s Indices) evenlySpaced() (count int) {
	for count < len(s) && s[count].size() == 1 &&
		(count < 2 || s[count].First-s[count-1].First == s[1].First-s[0].First) {
		count++
	}
	return count
}

// MarshalText implements encoding.TextMarshaler.
func (s Indices) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the empty set.
func (s *Indices) UnmarshalText(text []byte) (err error) {
	*s = nil
	if len(text) > 0 {
		*s, err = ParseIndices(string(text))
	}
	return err
}

// Len is the number of indices.
func (s Indices) Len() (count int) {
	for _, r := range s {
		count += r.size()
	}
	return count
}

// First returns the lowest index of a set that is not empty.
func (s Indices) First() int { return int(s[0].First) }

// All yields the indices in order.
func (s Indices) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, r := range s {
			for index := int(r.First); index <= int(r.Last); index++ {
				if !yield(index) {
					return
				}
			}
		}
	}
}

// find returns the position of the first range that ends at an index or later, and whether it has the index.
func (s Indices) find(index int) (at int, found bool) {
	at = sort.Search(len(s), func(i int) bool { return int(s[i].Last) >= index })
	return at, at < len(s) && int(s[at].First) <= index
}

// Has reports whether an index is in the set.
func (s Indices) Has(index int) bool {
	_, found := s.find(index)
	return found
}

// Rank counts the indices below one.
func (s Indices) Rank(index int) int {
	at, found := s.find(index)
	if found {
		return s[:at].Len() + index - int(s[at].First)
	}
	return s[:at].Len()
}

// Slice returns at most count indices, after skipping the lowest so many.
func (s Indices) Slice(skip, count int) (part Indices) {
	for _, r := range s {
		if count <= 0 {
			break
		}
		if skip < r.size() {
			taken := min(count, r.size()-skip)
			part = append(part, IndexRange{r.First + int32(skip), r.First + int32(skip+taken-1)})
			count -= taken
		}
		skip = max(0, skip-r.size())
	}
	return part
}

// Union returns the indices that are in either set.
func (s Indices) Union(other Indices) (both Indices) {
	for len(s) > 0 || len(other) > 0 {
		if len(s) == 0 || (len(other) > 0 && other[0].First < s[0].First) {
			s, other = other, s
		}
		both, s = both.appended(s[0]), s[1:]
	}
	return both
}

// Intersect returns the indices that are in both sets.
func (s Indices) Intersect(other Indices) (common Indices) {
	if len(s) > len(other) {
		s, other = other, s
	}
	for _, r := range s {
		at, _ := other.find(int(r.First))
		for ; at < len(other) && other[at].First <= r.Last; at++ {
			common = append(common, IndexRange{max(r.First, other[at].First), min(r.Last, other[at].Last)})
		}
	}
	return common
}

// Minus returns the indices that the other set lacks.
func (s Indices) Minus(other Indices) (rest Indices) {
	for _, r := range s {
		from := int(r.First)
		at, _ := other.find(from)
		for ; at < len(other) && other[at].First <= r.Last; at++ {
			if from < int(other[at].First) {
				rest = append(rest, IndexRange{int32(from), other[at].First - 1})
			}
			from = int(other[at].Last) + 1
		}
		if from <= int(r.Last) {
			rest = append(rest, IndexRange{int32(from), r.Last})
		}
	}
	return rest
}

// Add puts indices in the set. It costs only the ranges that they lie among.
func (s *Indices) Add(more Indices) { s.rewrite(more, Indices.Union) }

// Remove takes indices out of the set, likewise.
func (s *Indices) Remove(gone Indices) { s.rewrite(gone, Indices.Minus) }

func (s *Indices) rewrite(other Indices, combine func(Indices, Indices) Indices) {
	if len(other) == 0 {
		return
	}
	from, _ := s.find(other.First() - 1)
	to, _ := s.find(int(other[len(other)-1].Last))
	to = min(to+1, len(*s))
	changed := combine((*s)[from:to], other)
	if from == 0 && len(changed) <= to { // members mostly leave from the front, which then moves nothing
		*s = (*s)[to-len(changed):]
		copy(*s, changed)
	} else {
		*s = slices.Replace(*s, from, to, changed...)
	}
	if len(*s) == 0 {
		*s = nil
	}
}
