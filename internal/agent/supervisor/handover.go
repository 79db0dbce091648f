package supervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/berth/berth/internal/support/json"
)

// A Launch crosses the pipe as a fixed header and then length-prefixed strings:
// Confinement as JSON, the mark, Dir, Argv and Env. JSON would not keep invalid UTF-8 in those, and the counts let the
// supervisor refuse a launch that the agent's death cut short.
type launchHeader struct {
	Version          uint8
	Shell            bool
	TimeLimit, Grace time.Duration
	Args, Variables  uint32
}

func encodeLaunch(launch Launch) ([]byte, error) {
	confinement, err := json.Marshal(launch.Confinement)
	if err != nil {
		return nil, err
	}
	buffer, err := binary.Append(nil, binary.LittleEndian, launchHeader{
		Version:   formatVersion,
		Shell:     launch.Shell,
		TimeLimit: launch.TimeLimit,
		Grace:     launch.Grace,
		Args:      uint32(len(launch.Argv)),
		Variables: uint32(len(launch.Env)),
	})
	for _, texts := range [][]string{{string(confinement), launch.mark, launch.Dir}, launch.Argv, launch.Env} {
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
	var text bytes.Buffer
	for range 3 + uint64(header.Args) + uint64(header.Variables) {
		var length uint32
		if err := binary.Read(reader, binary.LittleEndian, &length); err != nil {
			return Launch{}, err
		}
		// It grows with what comes, since a wrong length could claim 4 GB.
		text.Reset()
		if _, err := io.CopyN(&text, reader, int64(length)); err != nil {
			return Launch{}, err
		}
		texts = append(texts, text.String())
	}
	launch := Launch{
		mark:      texts[1],
		Dir:       texts[2],
		Argv:      texts[3 : 3+header.Args],
		Env:       texts[3+header.Args:],
		Shell:     header.Shell,
		TimeLimit: header.TimeLimit,
		Grace:     header.Grace,
	}
	err := json.Unmarshal([]byte(texts[0]), &launch.Confinement)
	return launch, err
}
