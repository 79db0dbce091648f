package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// submitWindow is how many submissions are under way at once.
const submitWindow = 500

// SubmitAll submits jobs in order, and far sooner than one by one. The key of each is that of
// the options, a # and its position. It calls accepted for each in turn, and stops at the first
// refusal, by when some later jobs may have been accepted too; those are reported before it returns.
func (c *Client) SubmitAll(
	ctx context.Context,
	specs []events.JobSpec,
	options SubmitOptions,
	accepted func(*events.JobAccepted),
) error {
	options.unkeyed = options.Key == ""
	key, position := cmp.Or(options.Key, rand.Text()), 0
	// The first goes alone, since what is wrong with one is mostly wrong with all.
	first, rest := specs[:min(1, len(specs))], specs[min(1, len(specs)):]
	for _, window := range slices.AppendSeq([][]events.JobSpec{first}, slices.Chunk(rest, submitWindow)) {
		optionsOf := func(i int) SubmitOptions {
			options.Key = key + "#" + strconv.Itoa(position+i)
			return options
		}
		answers := c.sendAhead(ctx, window, optionsOf)
		var refused error
		for i, verdict := range answers {
			job, err := c.jobOf(window[i], verdict, nil)
			if verdict.Data == nil && refused == nil {
				job, err = c.Submit(ctx, window[i], optionsOf(i))
			}
			refused = cmp.Or(refused, err)
			if err == nil {
				accepted(job)
			}
		}
		if refused != nil {
			return refused
		}
		position += len(window)
	}
	return nil
}

// sendAhead sends requests without waiting between them, and returns the verdicts that come
// in time. It reports no failure, since Submit then asks again and says what is wrong.
func (c *Client) sendAhead(
	ctx context.Context,
	specs []events.JobSpec,
	optionsOf func(int) SubmitOptions,
) []events.Event {
	verdicts := make([]events.Event, len(specs))
	inbox := c.conn.NewInbox() + "."
	replies, err := c.conn.SubscribeSync(inbox + "*")
	if err != nil {
		return verdicts
	}
	defer func() { _ = replies.Unsubscribe() }()
	for i := range specs {
		options := optionsOf(i)
		message, err := c.messageOf(options.event(specs[i]), options.Environment)
		if err != nil {
			return verdicts
		}
		message.Reply = inbox + strconv.Itoa(i)
		if c.conn.PublishMsg(message) != nil {
			return verdicts
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTry)
	defer cancel()
	for range specs {
		reply, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			break
		}
		var verdict events.Event
		if i, err := strconv.Atoi(
			strings.TrimPrefix(reply.Subject, inbox),
		); err == nil && i >= 0 && i < len(specs) && verdict.UnmarshalJSON(reply.Data) == nil &&
			!isPutOff(verdict) {
			verdicts[i] = verdict
		}
	}
	return verdicts
}

func isPutOff(verdict events.Event) bool {
	refusal := verdict.Refusal()
	return refusal != nil && passes(refusal)
}
