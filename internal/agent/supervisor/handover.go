package supervisor

import (
	"encoding/binary"
	"errors"
	"io"
	"time"
)

// A Launch crosses the pipe as a fixed header and then length-prefixed strings:
// Dir, Argv and Env. JSON would not keep invalid UTF-8, and the counts let the
// supervisor refuse a launch that the agent's death cut short.
type launchHeader struct {
	Version          uint8
	Shell            bool
	TimeLimit, Grace time.Duration
	Args, Variables  uint32
}

func encodeLaunch(launch Launch) ([]byte, error) {
	buffer, err := binary.Append(nil, binary.LittleEndian, launchHeader{
		Version:   formatVersion,
		Shell:     launch.Shell,
		TimeLimit: launch.TimeLimit,
		Grace:     launch.Grace,
		Args:      uint32(len(launch.Argv)),
		Variables: uint32(len(launch.Env)),
	})
	for _, texts := range [][]string{{launch.Dir}, launch.Argv, launch.Env} {
		for _, text := range texts {
			buffer = binary.LittleEndian.AppendUint32(buffer, uint32(len(text)))
			buffer = append(buffer, text...)
		}
	}
	return buffer, err
}

func decodeLaunch(reader io.Reader) (Launch, error) {
	var header launchHeader
	if err := binary.Read(reader, binary.LittleEndian, &header); err != nil {
		return Launch{}, err
	}
	if header.Version != formatVersion || header.Args == 0 {
		return Launch{}, errors.New("the agent is another version of berth")
	}
	var texts []string
	for range 1 + header.Args + header.Variables {
		var length uint32
		if err := binary.Read(reader, binary.LittleEndian, &length); err != nil {
			return Launch{}, err
		}
		text := make([]byte, length)
		if _, err := io.ReadFull(reader, text); err != nil {
			return Launch{}, err
		}
		texts = append(texts, string(text))
	}
	return Launch{
		Dir:       texts[0],
		Argv:      texts[1 : 1+header.Args],
		Env:       texts[1+header.Args:],
		Shell:     header.Shell,
		TimeLimit: header.TimeLimit,
		Grace:     header.Grace,
	}, nil
}
