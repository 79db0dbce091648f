package state

import (
	"bufio"
	"errors"
	"io"

	"github.com/berth/berth/internal/support/json"
)

// records is the lines of a snapshot.
type records struct {
	*bufio.Reader
	// ahead is how many chunks are decoded beside the one that is being taken.
	ahead int
}

const chunkBytes = 128 << 10

func (r records) line() ([]byte, error) {
	line, err := r.ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return line, err
}

// chunk reads at least one line, and at most so many.
func (r records) chunk(most int) (lines [][]byte, err error) {
	for size := 0; len(lines) < most && size < chunkBytes; {
		line, err := r.line()
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
		size += len(line)
	}
	return lines, nil
}

// decoding is a chunk on its way to being records.
type decoding[T any] struct {
	records []T
	done    chan error
}

func startDecoding[T any](lines [][]byte) decoding[T] {
	d := decoding[T]{make([]T, len(lines)), make(chan error, 1)}
	go func() {
		var err error
		for i := 0; i < len(lines) && err == nil; i++ {
			err = json.Unmarshal(lines[i], &d.records[i])
		}
		d.done <- err
	}()
	return d
}

// decodeEach gives the next records to take, in order.
func decodeEach[T any](from records, count int, take func(*T) error) error {
	var underWay []decoding[T]
	for count > 0 || len(underWay) > 0 {
		if count > 0 && len(underWay) <= from.ahead {
			lines, err := from.chunk(count)
			if err != nil {
				return err
			}
			underWay = append(underWay, startDecoding[T](lines))
			count -= len(lines)
			continue
		}
		err := <-underWay[0].done
		for i := 0; i < len(underWay[0].records) && err == nil; i++ {
			err = take(&underWay[0].records[i])
		}
		underWay = underWay[1:]
		if err != nil {
			return err
		}
	}
	return nil
}
