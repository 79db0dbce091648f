package spec

import (
	"bytes"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Override is a value from the command line, which wins over the file.
type Override struct {
	Flag   string   // as typed, like --min-vram
	Path   []string // like resources, min_vram
	Values []string
	List   bool // the values are a list even if there is only one
}

// ReadJob reads and validates a job spec. With an empty name there is no file, and the
// overrides are the whole spec. An error is Problems.
func ReadJob(name string, data []byte, overrides []Override) (events.JobSpec, Positions, error) {
	root, err := parseWith(name, data, overrides)
	if err != nil {
		return events.JobSpec{}, nil, err
	}
	return decodeJob(root)
}

func parseWith(name string, data []byte, overrides []Override) (root *value, err error) {
	root = (&value{})
	if name != "" {
		root, err = parseFile(name, data)
		if err != nil {
			return nil, err
		}
	}
	for _, override := range overrides {
		override.apply(root)
	}
	return root, nil
}

// DecodeJob reads and validates the job spec in an event. An error is Problems.
func DecodeJob(data []byte) (events.JobSpec, error) {
	root, err := parseData(data)
	if err != nil {
		return events.JobSpec{}, err
	}
	job, _, err := decodeJob(root)
	return job, err
}

// DecodeData strictly reads the data of any other request into a pointer to a struct.
// An error is Problems.
func DecodeData(data []byte, into any) error {
	root, err := parseData(data)
	if err == nil {
		_, err = decode(root, into)
	}
	return err
}

func parseData(data []byte) (*value, error) {
	data, err := toUTF8("", data)
	if err != nil {
		return nil, problemAt(Position{}, "the data is not UTF-8 text")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return &value{}, nil
	}
	root, err := parseJSON("", data)
	if err == nil && root.kind != mapping && root.kind != null {
		err = problemAt(Position{}, "the data is %s, not a JSON object; if it was encoded twice, encode it once", root.describe())
	}
	return root, err
}

func decodeJob(root *value) (events.JobSpec, Positions, error) {
	var job events.JobSpec
	positions, err := decode(root, &job)
	if err == nil {
		err = positions.Locate(validateJob(&job))
	}
	return job, positions, err
}

func (o Override) apply(root *value) {
	at := Position{Origin: o.Flag}
	target := root
	for depth, key := range o.Path {
		if target.kind == null {
			target.kind = mapping
		}
		found := target.lookup(key)
		if found == nil {
			target.entries = append(target.entries, entry{at, key, &value{Position: at}})
			found = &target.entries[len(target.entries)-1]
		}
		if depth == len(o.Path)-1 {
			found.Position = at
		}
		target = found.value
	}
	*target = value{Position: at, kind: scalar, text: strings.Join(o.Values, "")}
	if o.List || len(o.Values) > 1 {
		target.kind = list
		for _, text := range o.Values {
			target.items = append(target.items, &value{Position: at, kind: scalar, text: text})
		}
	}
}
