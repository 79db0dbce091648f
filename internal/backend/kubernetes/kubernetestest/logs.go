//go:build linux

package kubernetestest

import (
	"bytes"
	"net/http"
	"sync"
	"time"
)

// containerLog is what a runtime keeps of a container's output: whole lines, each with a time.
type containerLog struct {
	mu      sync.Mutex
	lines   []logLine
	partial []byte
	closed  bool
}

type logLine struct {
	at   time.Time
	text []byte
}

func (l *containerLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for text := range bytes.Lines(data) {
		l.partial = append(l.partial, text...)
		if text[len(text)-1] == '\n' {
			l.lines = append(l.lines, logLine{time.Now(), l.partial})
			l.partial = nil
		}
	}
	return len(data), nil
}

func (l *containerLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if len(l.partial) > 0 {
		l.lines = append(l.lines, logLine{time.Now(), l.partial})
		l.partial = nil
	}
}

func (l *containerLog) after(count int) (lines []logLine, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines[count:], l.closed
}

// serveLog has no log of a pod that has been deleted and has stopped, as with a real kubelet.
func (k *kubelet) serveLog(response http.ResponseWriter, request *http.Request) {
	var log *containerLog
	k.mu.Lock()
	for _, w := range k.pods {
		if w.pod.Namespace == request.PathValue("namespace") && w.pod.Name == request.PathValue("pod") && !w.cleared {
			log = &w.log
		}
	}
	k.mu.Unlock()
	if log == nil {
		http.NotFound(response, request)
		return
	}
	query := request.URL.Query()
	since, _ := time.Parse(time.RFC3339, query.Get("sinceTime")) // absent means all
	for sent := 0; ; {
		lines, closed := log.after(sent)
		var page []byte
		for _, line := range lines {
			if line.at.Before(since) {
				continue
			} else if query.Get("timestamps") == "true" {
				page = append(line.at.UTC().AppendFormat(page, "2006-01-02T15:04:05.000000000Z07:00"), ' ')
			}
			page = append(page, line.text...)
		}
		_, err := response.Write(page)
		response.(http.Flusher).Flush()
		sent += len(lines)
		if err != nil || closed || query.Get("follow") != "true" || request.Context().Err() != nil || !k.pause() {
			return
		}
	}
}
