package bench

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// output times placements before and while a job prints, and then checks each line that it printed.
func (s *runner) output(ctx context.Context) error {
	single := func() (time.Duration, error) {
		took, err := s.load.one(ctx, command("true"), placed)
		if err == nil {
			_, err = s.berth.Wait(ctx, s.load.nameOf(s.load.sent-1))
		}
		return took, err
	}
	quiet, err := s.oneByOne(single)
	if err != nil {
		return err
	}
	s.Progress("printing %d lines", s.Jobs)
	began := time.Now()
	printer := s.load.nameOf(s.load.sent)
	if _, err := s.load.one(ctx, command("seq", strconv.Itoa(s.Jobs)), placed); err != nil {
		return err
	}
	var loud []time.Duration
	for stored := false; !stored; {
		took, err := single()
		loud = append(loud, took)
		if err == nil {
			stored, err = s.isStored(ctx, printer)
		}
		if err != nil {
			return err
		}
	}
	s.add("seconds", time.Since(began).Seconds())
	s.addTimes("placed_before", quiet)
	s.addTimes("placed_meanwhile", loud)
	return s.checkLines(ctx, printer)
}

// isStored asks for what follows the end of a job's output. The job itself ends before that is stored.
func (s *runner) isStored(ctx context.Context, job string) (bool, error) {
	q, _ := json.Marshal(events.OutputQuery{Job: job, After: math.MaxInt64}) // strings and numbers always encode
	subject := events.QuerySubject(s.Config.Team, s.Config.User, events.QueryOutput)
	answer, err := s.load.conn.RequestWithContext(ctx, subject, q)
	if err != nil {
		return false, err
	}
	var reply struct {
		Result events.OutputPage
		Error  *events.Refusal
	}
	if err := json.Unmarshal(answer.Data, &reply); err != nil {
		return false, err
	}
	if reply.Error != nil {
		return false, reply.Error
	}
	return reply.Result.Done, nil
}

func (s *runner) checkLines(ctx context.Context, job string) error {
	s.Progress("reading the lines back")
	var due []byte
	var lines int
	var size int64
	began := time.Now()
	err := s.berth.Output(ctx, job, client.OutputOptions{Follow: true}, func(output client.Printed) error {
		for len(due) < len(output.Data) {
			lines++
			due = append(strconv.AppendInt(due, int64(lines), 10), '\n')
		}
		if !bytes.HasPrefix(due, output.Data) {
			return fmt.Errorf("the output is wrong or has a gap after %d bytes", size)
		}
		due = due[len(output.Data):]
		size += int64(len(output.Data))
		return nil
	})
	if err == nil && (lines != s.Jobs || len(due) > 0) {
		err = fmt.Errorf("the output ends at line %d of %d", lines, s.Jobs)
	}
	s.add("lines_read_back", float64(lines))
	s.add("output_mib", mebibytes(size))
	s.add("reading_seconds", time.Since(began).Seconds())
	return err
}
