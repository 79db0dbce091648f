package docker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	moby "github.com/moby/moby/client"
)

// relay passes on one of a container's two streams, and each byte once, although the daemon's
// log can only be read from its start. It counts lines, since the log changes what is not UTF-8.
type relay struct {
	to           io.Writer
	passed, skip position
}

// position is a number of whole lines and then of bytes.
type position struct{ lines, bytes int }

// rewind prepares for a source that starts from the beginning.
func (r *relay) rewind() { r.skip = r.passed }

func (r *relay) Write(data []byte) (int, error) {
	all := len(data)
	for ; r.skip.lines > 0; r.skip.lines-- {
		var whole bool
		_, data, whole = bytes.Cut(data, []byte("\n"))
		if !whole {
			return all, nil
		}
	}
	line, _, whole := bytes.Cut(data, []byte("\n"))
	skipped := min(r.skip.bytes, len(line))
	data, r.skip.bytes = data[skipped:], r.skip.bytes-skipped
	if whole {
		r.skip.bytes = 0
	}
	if last := bytes.LastIndexByte(data, '\n'); last >= 0 {
		r.passed = position{r.passed.lines + bytes.Count(data, []byte("\n")), len(data) - last - 1}
	} else {
		r.passed.bytes += len(data)
	}
	_, err := r.to.Write(data)
	return all, err
}

// split takes apart the daemon's frames: a stream's number, three zeros, a length and the bytes.
// Docker's stdcopy would take a frame that is cut short for the end of the output.
func split(frames io.Reader, stdout, stderr io.Writer) error {
	reader := bufio.NewReader(frames)
	buffer := make([]byte, 32<<10)
	for {
		var header [8]byte
		if _, err := io.ReadFull(reader, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		to := io.Discard
		size := int64(binary.BigEndian.Uint32(header[4:]))
		switch header[0] {
		case 1:
			to = stdout
		case 2:
			to = stderr
		}
		copied, err := io.CopyBuffer(to, io.LimitReader(reader, size), buffer)
		if err != nil || copied < size {
			return errors.Join(err, io.ErrUnexpectedEOF)
		}
	}
}

func (k *keeper) attach(ctx context.Context) (io.ReadCloser, error) {
	options := moby.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true}
	if k.takesInput {
		options.Stdin, options.DetachKeys = true, unlikelyKeys
	}
	attached, err := call(ctx, k.client, (*moby.Client).ContainerAttach, k.name, options)
	if err == nil {
		context.AfterFunc(ctx, attached.Close)
	}
	if err == nil && k.takesInput {
		go k.passInput(attached)
	}
	return attached.Conn, err
}

func (k *keeper) followLog(ctx context.Context) (io.ReadCloser, error) {
	options := moby.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Follow: true}
	return call(ctx, k.client, (*moby.Client).ContainerLogs, k.name, options)
}

func (k *keeper) readLog(ctx context.Context) (io.ReadCloser, error) {
	options := moby.ContainerLogsOptions{ShowStdout: true, ShowStderr: true}
	return call(ctx, k.client, (*moby.Client).ContainerLogs, k.name, options)
}

// startCopying prints what a source has that is new. Copied waits for its end.
func (k *keeper) startCopying(
	ctx context.Context,
	source func(context.Context) (io.ReadCloser, error),
) (copied func() error, err error) {
	frames, err := source(ctx)
	if err != nil {
		return nil, err
	}
	k.stdout.rewind()
	k.stderr.rewind()
	done := make(chan error, 1)
	go func() {
		defer func() { _ = frames.Close() }()
		if k.onTerminal { // a terminal's output has no frames
			_, err := io.Copy(&k.stdout, frames)
			done <- err
			return
		}
		done <- split(frames, &k.stdout, &k.stderr)
	}()
	return sync.OnceValue(func() error { return <-done }), nil
}

// catchUp prints the rest of a dead container's output.
func (k *keeper) catchUp(ctx context.Context) {
	copied, err := k.startCopying(ctx, k.readLog)
	if err == nil {
		err = copied()
	}
	if err != nil {
		k.note("the end of this output may be missing: %v", err)
	} else if k.stdout.skip != (position{}) || k.stderr.skip != (position{}) {
		k.note("the end of this output may be missing: Docker has emptied its copy")
	}
}
