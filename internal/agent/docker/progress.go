package docker

import (
	"cmp"
	"fmt"

	"github.com/moby/moby/api/types/jsonstream"
)

// layers is how far a pull has come, by layer.
type layers map[string]layer

// layer counts bytes. Its size is known only once its download has begun.
type layer struct {
	size, fetched, unpacked int64
	// The containerd image store counts the time that it unpacks, not the bytes.
	unpackingSeconds int64
	done             bool
}

// after takes a message in, and describes the whole pull. The words change with each MB,
// since a start that shows no progress is given up.
func (ls layers) after(message jsonstream.Message) string {
	l := ls[message.ID]
	detail := cmp.Or(message.Progress, &jsonstream.Progress{})
	switch message.Status {
	case "Pulling fs layer", "Waiting":
	case "Downloading":
		l.size = max(detail.Total, detail.Current)
		l.fetched = detail.Current
	case "Download complete":
		l.fetched = l.size
	case "Extracting":
		l.fetched = l.size
		if detail.Units == "s" {
			l.unpackingSeconds = detail.Current
		} else {
			l.unpacked = detail.Current
		}
	case "Pull complete", "Already exists":
		l = layer{size: l.size, fetched: l.size, unpacked: l.size, done: true}
	default:
		return ls.String() // it is not about a layer
	}
	ls[message.ID] = l
	return ls.String()
}

func (ls layers) String() string {
	if len(ls) == 0 {
		return ""
	}
	var sum layer
	done := 0
	for _, l := range ls {
		sum.fetched += l.fetched
		sum.unpacked += l.unpacked
		sum.unpackingSeconds += l.unpackingSeconds
		if l.done {
			done++
		}
	}
	text := fmt.Sprintf(": %d of %d layers done, %dMB fetched", done, len(ls), sum.fetched>>20)
	switch {
	case sum.unpackingSeconds > 0:
		text += fmt.Sprintf(", unpacking for %ds", sum.unpackingSeconds)
	case sum.unpacked>>20 > 0:
		text += fmt.Sprintf(", %dMB unpacked", sum.unpacked>>20)
	}
	return text
}
