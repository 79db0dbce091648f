package jobspec

import (
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// ReadJob reads and validates a job spec. With an empty name there is no file, and the
// overrides are the whole spec. An error is Problems.
func ReadJob(name string, data []byte, overrides []document.Override) (events.JobSpec, document.Positions, error) {
	root, err := document.Parse(name, data, overrides...)
	if err != nil {
		return events.JobSpec{}, nil, err
	}
	return decodeJob(root)
}

// DecodeJob reads and validates the job spec in an event. An error is Problems.
func DecodeJob(data []byte) (events.JobSpec, error) {
	root, err := document.ParseData(data)
	if err != nil {
		return events.JobSpec{}, err
	}
	job, _, err := decodeJob(root)
	return job, err
}

func decodeJob(root *document.Value) (events.JobSpec, document.Positions, error) {
	var job events.JobSpec
	positions, err := root.Decode(&job)
	if err == nil {
		err = positions.Locate(Validate(&job))
	}
	return job, positions, err
}
