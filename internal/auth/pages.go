package auth

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/support/json"
)

// A page is a list that has been moved out of the record, to keep that small. It is named by its content, stored
// before the record that names it, and never changed or deleted. So the record's compare-and-swap alone decides
// what is in force, and whoever has read a record, as a backup does, finds all its pages.

const (
	pageEntries = 1000
	pagePrefix  = "page."
)

// needsPage waits for a page's worth of changes, since the first release cannot read a directory with pages.
// A long list that it has left thus stays as it is while its processes are replaced.
func (d *Directory) needsPage() bool { return min(len(d.Recent), d.Changes) >= pageEntries }

// pageAgents moves the recent agents into pages.
func (s *Store) pageAgents(ctx context.Context, r *record) error {
	for agents := range slices.Chunk(r.Recent, pageEntries) {
		name, err := s.addPage(ctx, agents)
		if err != nil {
			return err
		}
		r.Pages = append(slices.Clip(r.Pages), name)
	}
	r.Version = directoryVersion
	r.Recent = nil
	r.Changes = 0
	return nil
}

func (s *Store) addPage(ctx context.Context, entries any) (name string, err error) {
	data, err := json.Marshal(entries)
	if err != nil {
		return "", err
	}
	name = digest(string(data))[:32]
	return name, s.putPage(ctx, name, data)
}

func (s *Store) putPage(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := s.bucket.Put(ctx, pagePrefix+name, data); err != nil {
		return fmt.Errorf("store a page of the directory: %w", err)
	}
	return nil
}

// putForeignPages stores those that an edit has brought along, as a restore does from the home's copy.
func (s *Store) putForeignPages(ctx context.Context, before, after *Directory) error {
	for i := after.sharedPages(before); i < len(after.pages); i++ {
		data, _ := json.Marshal(after.pages[i]) // it has been read from JSON
		if err := s.putPage(ctx, after.Pages[i], data); err != nil {
			return err
		}
	}
	return nil
}

// pageSource returns a page as it is stored.
type pageSource func(name string) ([]byte, error)

func (s *Store) pages(ctx context.Context) pageSource {
	return func(name string) ([]byte, error) {
		message, err := s.get(ctx, pagePrefix+name)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, fmt.Errorf("%w: its page %s is missing; restore a backup", ErrUnreadable, name)
		}
		if err != nil {
			return nil, err
		}
		return message.Data, nil
	}
}

func readPage[Entry any](source pageSource, name string) (entries []*Entry, err error) {
	data, err := source(name)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &entries) != nil || len(entries) == 0 || slices.Contains(entries, nil) {
		return nil, fmt.Errorf("%w: its page %s is damaged; restore a backup", ErrUnreadable, name)
	}
	return entries, nil
}

// loadPages reads those that an earlier version lacks.
func (d *Directory) loadPages(earlier *Directory, source pageSource) error {
	if d.sharedPages(earlier) == len(earlier.Pages) {
		d.pages, d.paged = slices.Clip(earlier.pages), earlier.paged
	}
	if len(d.pages) < len(d.Pages) {
		d.paged = d.paged.clone()
	}
	for _, name := range d.Pages[len(d.pages):] {
		agents, err := readPage[Agent](source, name)
		if err != nil {
			return err
		}
		d.pages = append(d.pages, agents)
		d.paged.add(agents...)
	}
	return nil
}
