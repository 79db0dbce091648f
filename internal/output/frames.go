package output

import (
	"github.com/berth/berth/internal/output/frame"
	"github.com/berth/berth/pkg/events"
)

// AppendFrames adds a frame for each part of a task's output.
func AppendFrames(data []byte, output []events.Output) []byte {
	for _, part := range output {
		data = frame.Append(data, part.Stderr, part.Data)
	}
	return data
}

// SplitFrames undoes AppendFrames, without copying.
func SplitFrames(data []byte) (output []events.Output, whole bool) {
	for len(data) > 0 {
		stderr, text, size := frame.Parse(data)
		if size == 0 {
			return nil, false
		}
		output = append(output, events.Output{Stderr: stderr, Data: text})
		data = data[size:]
	}
	return output, true
}

func bytesIn(output []events.Output) (total int64) {
	for _, part := range output {
		total += int64(len(part.Data))
	}
	return total
}
