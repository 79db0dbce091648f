package eventlog

import "context"

// Cursor reads each fact after a sequence once and in order: from the stream, and then as it is folded.
// It passes over those that are trimmed before it gets to them.
type Cursor struct {
	*Feed
	after, folded uint64
}

// CursorAfter opens a cursor. The caller closes it.
func (l *Log) CursorAfter(sequence uint64) *Cursor {
	feed := l.open(&Feed{keepsFacts: true, keepsJSON: true})
	return &Cursor{feed, sequence, l.Sequence()}
}

// Sequence is that of the last fact that it has read.
func (c *Cursor) Sequence() uint64 { return c.after }

// Read visits the facts that have been folded since the last call. After an error, the cursor is of no more use.
func (c *Cursor) Read(ctx context.Context, visit func(Fact) error) error {
	advance := func(fact Fact) error {
		err := visit(fact)
		if err == nil {
			c.after = fact.Sequence
		}
		return err
	}
	fetchThrough := func(sequence uint64) error {
		if c.after >= sequence {
			return nil
		}
		oldest, err := c.log.Oldest(ctx)
		if err != nil {
			return err
		}
		c.after = max(c.after, min(oldest, sequence))
		return c.log.scan(ctx, c.after, sequence, advance)
	}
	if err := fetchThrough(c.folded); err != nil {
		return err
	}
	facts, texts := c.take()
	for i := range facts {
		err := fetchThrough(facts[i].Sequence - 1) // the fold may have gone on from a snapshot
		if err == nil && facts[i].Sequence > c.after {
			err = advance(Fact{facts[i], texts[i]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
