package events

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/support/json"
)

// ArrayMember is the key array of a spec. With Range, the spec stands for a whole array.
// Otherwise it is that of one member, and a user's jobs that give the same Name form the array.
type ArrayMember struct {
	Name  string `json:"name" jsonschema:"it also becomes one of the job's tags"`
	Index int    `json:"index" jsonschema:"the task gets it as BERTH_ARRAY_INDEX"`
	Limit int    `json:"limit,omitempty" jsonschema:"the most jobs of the array that run at once"`
	// Range is like 0-99, or 0-99%10 to run ten at once. Beside a sweep, %10 alone will do.
	// In JSON it stands in place of the object.
	Range string `json:"-"`
}

// plainArrayMember has the fields of ArrayMember without its methods.
type plainArrayMember ArrayMember

// MarshalJSON writes a range or an object.
func (a ArrayMember) MarshalJSON() ([]byte, error) {
	if a.Range != "" {
		return json.Marshal(a.Range)
	}
	return json.Marshal(plainArrayMember(a))
}

// UnmarshalJSON reads a range or an object.
func (a *ArrayMember) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*plainArrayMember)(a))
	}
	return unmarshalScalar(data, a)
}

// UnmarshalText takes a range, which JobSpec.Members then checks.
func (a *ArrayMember) UnmarshalText(text []byte) error {
	*a = ArrayMember{Range: strings.TrimSpace(string(text))}
	if a.Range == "" {
		return errors.New("this is empty; write indices like 0-99, 1,4,7 or 0-20:5")
	}
	return nil
}

// IsArray reports whether the spec stands for a whole array.
func (j *JobSpec) IsArray() bool { return len(j.Sweep) > 0 || (j.Array != nil && j.Array.Range != "") }

// Members returns the indices of a spec that is an array, and how many may run at once, or 0 for all.
func (j *JobSpec) Members() (indices Indices, limit int, err error) {
	var text string
	if j.Array != nil {
		text = j.Array.Range
	}
	text, most, limited := strings.Cut(text, "%")
	if limited {
		number, err := strconv.ParseUint(strings.TrimSpace(most), 10, 31)
		if err != nil || number == 0 {
			return nil, 0, fmt.Errorf("%.20q after %% is not a number of jobs to run at once; write it like 0-99%%10",
				most)
		}
		limit = int(number)
	}
	points := j.Sweep.Size()
	if text == "" && points > 0 {
		return IndicesFrom(0, points-1), limit, nil
	}
	indices, err = ParseIndices(text)
	if err == nil && points > 0 && int(indices[len(indices)-1].Last) >= points {
		err = fmt.Errorf("the sweep has %d points, so its indices are 0-%d", points, points-1)
	}
	return indices, limit, err
}

// Sweep is variables, each with the values to try. As JSON it is an object, whose order counts:
// from one index to the next, the last variable changes first.
type Sweep []Parameter

// Parameter is one variable of a sweep.
type Parameter struct {
	Name   string
	Values []string
}

// Size is the number of combinations, or one more than MaxArraySize if there are more than that.
func (s Sweep) Size() int {
	size := min(1, len(s))
	for _, parameter := range s {
		size = min(size*len(parameter.Values), MaxArraySize+1)
	}
	return size
}

// At returns the combination with an index, or nil for no sweep.
func (s Sweep) At(index int) map[string]string {
	if s.Size() == 0 {
		return nil
	}
	values := make(map[string]string, len(s))
	for _, parameter := range slices.Backward(s) {
		values[parameter.Name] = parameter.Values[index%len(parameter.Values)]
		index /= len(parameter.Values)
	}
	return values
}

// MarshalJSON writes an object in the sweep's order.
func (s Sweep) MarshalJSON() ([]byte, error) {
	entries := make([][]byte, len(s))
	for i, parameter := range s {
		entry, err := json.Marshal(map[string][]string{parameter.Name: parameter.Values})
		if err != nil {
			return nil, err
		}
		entries[i] = entry[1 : len(entry)-1]
	}
	return slices.Concat([]byte("{"), bytes.Join(entries, []byte(",")), []byte("}")), nil
}

// UnmarshalJSON keeps the object's order, and each number as it is written.
func (s *Sweep) UnmarshalJSON(data []byte) error {
	*s = nil
	decoder := json.NewDecoder(bytes.NewReader(data))
	opening, err := decoder.ReadToken()
	if err != nil || opening.Kind() == 'n' {
		return err
	}
	if opening.Kind() != '{' {
		return errors.New("a sweep is an object with a list of values for each variable")
	}
	for decoder.PeekKind() != '}' {
		name, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		parameter := Parameter{Name: name.String()}
		var values []scalarText
		if err := json.Decode(decoder, &values); err != nil {
			return err
		}
		for _, value := range values {
			parameter.Values = append(parameter.Values, string(value))
		}
		*s = append(*s, parameter)
	}
	return nil
}

// scalarText is a JSON string, number or boolean as text.
type scalarText string

func (t *scalarText) UnmarshalText(text []byte) error {
	*t = scalarText(text)
	return nil
}

func (t *scalarText) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, t) }
